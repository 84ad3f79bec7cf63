"""Follows a value along every path through a function, to see which locals still hold it at the end."""

import ast
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from letgo._lint.scopes import Scope
from letgo._lint.syntax import Definition, Loop, additions, assignments, carried, dotted, is_none, walk

Held = frozenset[str]
NOTHING: Held = frozenset()
MAX_STATES = 64
_PROCESS_EXITS = ("sys.exit", "os._exit", "os.abort", "exit", "quit")
_INERT = (ast.Assign, ast.Delete, ast.Pass, ast.Return, ast.Name, ast.Constant, ast.Compare, ast.Is, ast.IsNot)

# "error" is an exception from a call, which the source does not show; "raise" is a raise statement.
Way = Literal["next", "break", "continue", "return", "raise", "error"]


class Exit(NamedTuple):
    way: Way
    held: Held
    line: int = 0


class Trail:
    """The paths of a value that `start` gives to `names`. Subclasses say what else takes or releases it."""

    def __init__(self, scope: Scope, start: ast.stmt, names: Iterable[str]) -> None:
        self.scope, self.start, self.names = scope, start, frozenset(names)
        self._known: dict[tuple[ast.stmt, Held], set[Exit]] = {}

    def exits(self, errors: bool = False) -> list[Exit]:
        """The ways out of the function on which the value is still held, in the order of their lines."""
        if any(self.names & inner.shared for inner in self.scope.inner.values()):
            return []  # an inner function may let go, through `nonlocal`
        found = [out for out in self._block(self.scope.node.body, {NOTHING}) if out.held]
        return sorted((out for out in found if errors or out.way != "error"), key=lambda out: (out.line, out.way))

    def after(self, statement: ast.stmt, held: Held) -> Held:
        """The holders after a simple statement."""
        copies = {
            target.id
            for target, value in assignments(statement)
            if isinstance(target, ast.Name) and target.id not in self.scope.shared and holds(value, held)
        }
        if isinstance(statement, ast.AugAssign) and any(additions(statement)):
            return held
        return held - rebound(statement) - set(_emptied(statement)) | copies

    def summary(self, statement: ast.stmt, held: Held) -> Held | None:
        """The holders after a statement that is to be taken whole, or None to follow the paths in it."""
        return None

    def may_fail(self, statement: ast.AST, held: Held) -> bool:
        return not all(isinstance(node, _INERT) for node in walk(statement))

    def _block(self, block: list[ast.stmt], states: set[Held]) -> set[Exit]:
        found: set[Exit] = set()
        for statement in block:
            outs = {out for held in states for out in self._statement(statement, held)}
            states = {out.held for out in outs if out.way == "next"}
            found.update(out for out in outs if out.way != "next")
            if len(states) > MAX_STATES:  # dropping paths can lose a hit, but cannot invent one
                states = set(sorted(states, key=lambda held: (len(held), sorted(held)))[:MAX_STATES])
        return found | {Exit("next", held) for held in states}

    def _statement(self, statement: ast.stmt, held: Held) -> set[Exit]:
        if (statement, held) not in self._known:
            self._known[statement, held] = self._run(statement, held)
        return self._known[statement, held]

    def _run(self, node: ast.stmt, held: Held) -> set[Exit]:
        if node is self.start:
            return {Exit("next", self.after(node, held) | self.names), Exit("error", NOTHING)}
        if held and (whole := self.summary(node, held)) is not None:
            return {Exit("next", whole)}
        match node:
            case ast.If():
                return self._branches(node, held)
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(node, held)
            case ast.Try() | ast.TryStar():
                return self._try(node, held)
            case ast.With() | ast.AsyncWith():
                return self._failures(held, *node.items) | self._block(node.body, {held - rebound(*node.items)})
            case ast.Match():
                outs = {out for case in node.cases for out in self._block(case.body, {held})}
                last = node.cases[-1]
                total = isinstance(last.pattern, ast.MatchAs) and not last.pattern.pattern and not last.guard
                return outs if total else outs | {Exit("next", held)}
            case ast.Break():
                return {Exit("break", held)}
            case ast.Continue():
                return {Exit("continue", held)}
            case ast.Raise():
                return {Exit("raise", self.after(node, held), node.lineno)}
            case ast.Return():
                return self._failures(held, node) | {Exit("return", self.after(node, held), node.lineno)}
            case ast.Expr(ast.Call(function)) if self.scope.qualified(function) in _PROCESS_EXITS:
                return set()
        return self._failures(held, node) | {Exit("next", self.after(node, held) if held else held)}

    def _failures(self, held: Held, *nodes: ast.AST) -> set[Exit]:
        if not held:
            return {Exit("error", held)}
        return {Exit("error", held, getattr(node, "lineno", 0)) for node in nodes if self.may_fail(node, held)}

    def _branches(self, node: ast.If, held: Held) -> set[Exit]:
        found: set[Exit] = set()
        while True:  # an elif chain is as deep as it is long
            found |= self._failures(held, node.test)
            truth = _truth(node.test, held)
            held -= rebound(node.test) if held else NOTHING
            if truth is not False:
                found |= self._block(node.body, {held})
            if truth is True:
                return found
            match node.orelse:
                case [ast.If() as following] if following is not self.start:
                    node = following
                case _:
                    return found | self._block(node.orelse, {held})

    def _loop(self, node: Loop, held: Held) -> set[Exit]:
        found: set[Exit] = set()
        seen: set[Held] = set()
        pending = [held]
        while pending and len(seen) < MAX_STATES:
            if (held := pending.pop()) in seen:
                continue
            seen.add(held)
            truth = _truth(node.test, held) if isinstance(node, ast.While) else None
            if truth is not True:
                found |= self._block(node.orelse, {held})
            if truth is False:
                continue
            for out in self._block(
                node.body, {held - rebound(node.test if isinstance(node, ast.While) else node.target)}
            ):
                if out.way in ("next", "continue"):
                    pending.append(out.held)
                else:
                    found.add(Exit("next", out.held) if out.way == "break" else out)
        return found

    def _try(self, node: ast.Try | ast.TryStar, held: Held) -> set[Exit]:
        body = self._block(node.body, {held})
        found = self._block(node.orelse, {out.held for out in body if out.way == "next"})
        # A handler is trusted to catch whatever its block raises.
        caught = {out for out in body if out.way in ("raise", "error") and node.handlers}
        found |= {out for out in body - caught if out.way != "next"}
        for handler in node.handlers:
            name = {handler.name}  # Python deletes it as the handler ends
            outs = self._block(handler.body, {out.held - name for out in caught})
            found |= {out._replace(held=out.held - name) for out in outs}
        if not node.finalbody:
            return found
        return {
            out._replace(held=last.held) if last.way == "next" else last
            for out in found
            for last in self._block(node.finalbody, {out.held})
            if last.way != "error"  # clean-up code is trusted to finish
        }


def holds(value: ast.expr, held: Held) -> bool:
    while isinstance(value, ast.IfExp) and (truth := _truth(value.test, held)) is not None:
        value = value.body if truth else value.orelse
    return any(dotted(part) in held for part in carried(value))


def rebound(*nodes: ast.AST) -> set[str]:
    """The names that these assign or delete."""
    declarations = {node.target for node in nodes if isinstance(node, ast.AnnAssign) and not node.value}
    parts = [part for part in walk(*nodes) if part not in declarations]
    names = {part.id for part in parts if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load)}
    return names | {part.name for part in parts if isinstance(part, Definition)}


def _emptied(statement: ast.stmt) -> Iterator[str]:
    """The containers that lose an item, which is trusted to be the one that matters."""
    for node in walk(statement):
        match node:
            case ast.Attribute(box, "clear" | "pop" | "popleft" | "popitem") | ast.Subscript(box, _, ast.Del()):
                yield dotted(box)


def _truth(test: ast.expr, held: Held) -> bool | None:
    """What a condition comes to, given that the holders are neither None nor empty. None if that does not settle it."""
    match test:
        case ast.Constant(value):
            return bool(value)
        case ast.Name(name) | ast.Call(ast.Name("len"), [ast.Name(name)]) if name in held:
            return True
        case ast.Attribute(ast.Name(name), "f_back") if name in held:  # a function has a caller
            return True
        case ast.UnaryOp(ast.Not(), operand):
            truth = _truth(operand, held)
            return None if truth is None else not truth
        case ast.Compare(ast.Name() | ast.Attribute() as left, [operator], [other]) if is_none(other):
            return isinstance(operator, ast.IsNot | ast.NotEq) if _truth(left, held) else None
        case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Gt() as operator], [ast.Constant(0)]):
            return not isinstance(operator, ast.Eq) if _truth(left, held) else None
        case ast.BoolOp(operator, operands):
            truths, decisive = {_truth(operand, held) for operand in operands}, isinstance(operator, ast.Or)
            return decisive if decisive in truths else None if None in truths else not decisive
    return None
