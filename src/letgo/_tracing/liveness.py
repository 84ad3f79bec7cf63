"""Whether a variable is read again, and where it could be let go. It works on source, one statement at a time."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from letgo._tracing.syntax import called, name_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_DEFERRED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_REFLECTIVE = frozenset({"locals", "globals", "eval", "exec", "breakpoint"})
_CONSUMERS = frozenset({"sum", "any", "all", "max", "min", "list", "tuple", "set", "dict", "sorted", "join", "extend"})
_SWALLOWERS = frozenset({"suppress", "raises", "assertRaises"})
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclass(eq=False)
class Step:
    """A simple statement, or the header of a compound one."""

    statement: ast.stmt
    reads: frozenset[str] = frozenset()
    binds: frozenset[str] = frozenset()  # on every way through it; `del` counts
    following: list["Step"] = field(default_factory=list)
    handlers: list["Step"] = field(default_factory=list)  # where an exception leads
    after: list["Step"] = field(default_factory=list)  # what follows the whole statement

    def mentions(self, name: str) -> bool:
        return name in self.reads or name in self.binds


class Release(NamedTuple):
    """A place at which to let go of a variable."""

    statement: ast.stmt
    before: bool
    can_delete: bool  # `del` cannot fail here, nor make a later `del` fail; otherwise assign None


class _Exits(NamedTuple):
    broken: Sequence[Step] = ()
    continued: Sequence[Step] = ()
    returned: Sequence[Step] = ()
    raised: Sequence[Step] = ()


class Scope:
    """A function, or a module's top level."""

    def __init__(self, node: _Function | ast.Module) -> None:
        self.node = node
        self.steps: list[Step] = []
        self._live: dict[str, set[Step]] = {}
        self._block(node.body, [], _Exits())

    def step_at(self, line: int) -> Step | None:
        return self._by_line.get(line)

    def is_opaque(self, name: str) -> bool:
        """Whether code that this analysis does not follow may read it: a closure, another function, `locals()`."""
        return name in self._captured or any(step.reads & _REFLECTIVE for step in self.steps)

    def is_dead(self, name: str, line: int) -> bool:
        """Whether the value that it has during this line is never read, in this line or later."""
        step = self.step_at(line)
        return step is not None and not self.is_opaque(name) and step not in self._live_before(name)

    def reads_later(self, name: str, line: int) -> bool:
        """Whether this line or a later one of this scope may read the value that it has now."""
        step = self.step_at(line)
        return step is None or step in self._live_before(name)

    def readers_of(self, name: str, line: int, through: Iterable[str] = ()) -> list[Step]:
        """The steps from this line on that may read its present value: by name, by `locals()`, or `through` these."""
        queue, names = [self._by_line[line]], {name, *through, *_REFLECTIVE}
        for step in queue:
            onward = (*step.handlers, *(() if name in step.binds else step.following))
            queue += [other for other in dict.fromkeys(onward) if other not in queue]
        return [step for step in queue if step.reads & names]

    def bindings(self, name: str, line: int) -> list[ast.stmt]:
        """The statements that may have given it the value that it has in this line, unless that is a constant."""
        queue, seen = list(filter(None, [self.step_at(line)])), set[Step]()
        for step in queue:
            earlier = [other for other in (*self._preceding[step], *self._guarded[step]) if other not in seen]
            seen.update(earlier)
            queue += [other for other in earlier if name not in other.binds]
        found = (step.statement for step in seen if name in step.binds and not _empties(step.statement))
        return sorted(found, key=lambda statement: statement.lineno)

    def captors(self, name: str) -> list[ast.stmt]:
        """The statements of its body that define code which may read the variable later."""
        return [statement for statement, names in self._captures.items() if name in names or names & _REFLECTIVE]

    def reads_part_later(self, name: str, part: str, line: int, functions: Sequence[_Function] = ()) -> bool:
        """Whether a later statement that reads it, or one of the `functions` that it is passed to, names this part."""
        step = self.step_at(line)
        later = self.released_in(name, [Release(step.statement, True, False)]) if step else self.steps
        nodes = [node for other in later if name in other.reads for node in _header(other.statement)]
        calls = (node for node in nodes if isinstance(node, ast.Call) and name in map(name_of, node.args))
        takers = {called(call) for call in calls}
        nodes = _without_others_parts(nodes, name)
        nodes += (node for function in functions if function.name in takers for node in ast.walk(function))
        loads = (node for node in nodes if isinstance(getattr(node, "ctx", ast.Load()), ast.Load))
        return any(part == getattr(node, "attr", None) or part == getattr(node, "value", None) for node in loads)

    def releases(self, name: str, line: int) -> list[Release]:
        """The earliest places that free it by this line, at which it must be dead."""
        goal, live = self._by_line[line], self._live_before(name)
        deleted = any(isinstance(step.statement, ast.Delete) and name in step.binds for step in self.steps)
        found = []
        for step in self._last_mentions(name, goal):
            if live.intersection([*step.after, *step.handlers]) or isinstance(step.statement, ast.Return | ast.Raise):
                return [Release(goal.statement, before=True, can_delete=False)]
            if _contains(step.statement, goal.statement) and step.statement is not goal.statement:
                return [Release(self._first_dead(name, step, goal), before=True, can_delete=False)]
            found.append(Release(step.statement, before=False, can_delete=not deleted and _is_simple(step.statement)))
        if found:
            return list({id(release.statement): release for release in found}.values())
        return [Release(goal.statement, before=True, can_delete=False)]  # an argument that is never read

    def released_in(self, name: str, releases: Iterable[Release]) -> set[Step]:
        """The steps that begin with the variable released, on some way there."""
        queue = []
        for release in releases:
            steps = [step for step in self.steps if step.statement is release.statement]
            queue += steps if release.before else steps[0].after
        seen = set(queue)
        for step in queue:
            for other in () if name in step.binds else step.following:
                if other not in seen:
                    seen.add(other)
                    queue.append(other)
        return seen

    def blocks_around(self, statement: ast.stmt) -> list[list[ast.stmt]]:
        """Innermost first."""
        parts = (getattr(node, part, None) for node in ast.walk(self.node) for part in ("body", "orelse", "finalbody"))
        blocks = (block for block in parts if isinstance(block, list))
        return [block for block in blocks if any(_contains(other, statement) for other in block)][::-1]

    def _first_dead(self, name: str, header: Step, goal: Step) -> ast.stmt:
        """In the block of a compound statement whose header is the last to mention the name."""
        first = next((step for step in header.following if _contains(header.statement, step.statement)), goal)
        on_the_way = goal in self.released_in(name, [Release(first.statement, True, False)])
        return first.statement if on_the_way and first not in self._live_before(name) else goal.statement

    def _last_mentions(self, name: str, goal: Step) -> list[Step]:
        queue, seen, found = [goal], set[Step](), []
        for step in queue:
            for earlier in self._preceding[step]:
                if earlier not in seen:
                    seen.add(earlier)
                    if not earlier.mentions(name):
                        queue.append(earlier)
                    elif not _empties(earlier.statement):
                        found.append(earlier)
        return sorted(found, key=lambda step: step.statement.lineno)

    def _live_before(self, name: str) -> set[Step]:
        if name not in self._live:
            queue = [step for step in self.steps if name in step.reads]
            live = self._live[name] = set(queue)
            for step in queue:
                earlier = [other for other in self._preceding[step] if name not in other.binds]
                for other in (*earlier, *self._guarded[step]):
                    if other not in live:
                        live.add(other)
                        queue.append(other)
        return self._live[name]

    @cached_property
    def _preceding(self) -> dict[Step, list[Step]]:
        return _reversed((step, other) for step in self.steps for other in step.following)

    @cached_property
    def _guarded(self) -> dict[Step, list[Step]]:
        return _reversed((step, other) for step in self.steps for other in step.handlers)

    @cached_property
    def _by_line(self) -> dict[int, Step]:
        """Inner statements take their lines from outer ones. A line that has two statements of one block has none."""
        owners: dict[int, Step] = {}
        shared = set()
        for step in sorted(self.steps, key=lambda step: (step.statement.lineno, step.statement.col_offset)):
            first = min(node.lineno for node in (step.statement, *getattr(step.statement, "decorator_list", ())))
            for line in range(first, (step.statement.end_lineno or first) + 1):
                if line in owners and not _contains(owners[line].statement, step.statement):
                    shared.add(line)
                owners[line] = step
        return {line: step for line, step in owners.items() if line not in shared}

    @cached_property
    def _captured(self) -> set[str]:
        return set().union(*self._captures.values())

    @cached_property
    def _captures(self) -> dict[ast.stmt, set[str]]:
        found: dict[ast.stmt, set[str]] = defaultdict(set)
        consumed = {id(node.args[0]) for node in ast.walk(self.node) if isinstance(node, ast.Call) and _consumes(node)}
        for statement in self.node.body:
            for node in ast.walk(statement):
                if isinstance(node, ast.Global | ast.Nonlocal):
                    found[statement].update(node.names)
                elif isinstance(node, _DEFERRED) and id(node) not in consumed:
                    found[statement] |= _free_names(node)
        return found

    def _block(self, block: Sequence[ast.stmt], after: Sequence[Step], exits: _Exits) -> list[Step]:
        """Links its steps, and returns those at which it can begin."""
        for statement in reversed(block):
            after = [self._statement(statement, list(after), exits)]
        return list(after)

    def _statement(self, node: ast.stmt, after: list[Step], exits: _Exits) -> Step:
        def add(parts: Iterable[ast.AST], binds: Iterable[str] = ()) -> Step:
            reads = frozenset(name for part in parts for name in _reads(part))
            self.steps.append(Step(node, reads, frozenset(binds), [], list(exits.raised), after))
            return self.steps[-1]

        if isinstance(node, ast.If):
            step = add([node.test])
            step.following = self._block(node.body, after, exits) + self._block(node.orelse, after, exits)
        elif isinstance(node, ast.While):
            step = add([node.test])
            endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
            body = self._block(node.body, [step], exits._replace(broken=after, continued=[step]))
            step.following = body + self._block(node.orelse, after, exits) * (not endless)
        elif isinstance(node, ast.For | ast.AsyncFor):
            # The iterable is evaluated once. The target is bound only if there is another item.
            target, step, advance = add([node.target], _targets(node.target)), add([node.iter]), add([])
            target.following = self._block(node.body, [advance], exits._replace(broken=after, continued=[advance]))
            advance.following = [target, *self._block(node.orelse, after, exits)]
            step.following = [advance]
        elif isinstance(node, ast.With | ast.AsyncWith):
            step = add(node.items, (name for item in node.items for name in _targets(item.optional_vars)))
            swallows = any(_called(item.context_expr) in _SWALLOWERS for item in node.items)
            step.following = self._block(node.body, after, exits._replace(raised=[*exits.raised, *after * swallows]))
        elif isinstance(node, ast.Try | ast.TryStar):
            step = add(handler.type for handler in node.handlers if handler.type)
            step.following = self._try(node, after, exits)
        elif isinstance(node, ast.Match):
            step = add([node.subject, *(part for case in node.cases for part in (case.pattern, case.guard) if part)])
            step.following = after + [first for case in node.cases for first in self._block(case.body, after, exits)]
        else:
            step = add([node], _bound_by(node))
            jumps = {ast.Break: exits.broken, ast.Continue: exits.continued, ast.Return: exits.returned, ast.Raise: ()}
            step.following = list(jumps.get(type(node), after))
        return step

    def _try(self, node: ast.Try | ast.TryStar, after: list[Step], exits: _Exits) -> list[Step]:
        if node.finalbody:
            jumps = {type(inner) for inner in ast.walk(node)}
            onward = [*after, *exits.returned]
            onward += [*exits.broken] * (ast.Break in jumps) + [*exits.continued] * (ast.Continue in jumps)
            after = self._block(node.finalbody, onward, exits)
            exits = _Exits(after, after, after, after)
        handlers = [first for handler in node.handlers for first in self._block(handler.body, after, exits)]
        rest = self._block(node.orelse, after, exits)
        return self._block(node.body, rest, exits._replace(raised=[*handlers, *exits.raised]))


class Source:
    """One file. Text that does not parse has no scopes."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._scopes: dict[int, Scope] = {}

    def scope_of(self, function: str, line: int) -> Scope | None:
        """For a frame with this qualified name that stands at this line. A lambda or comprehension has none."""
        name = function.rpartition(".")[2]
        around = [node for node in self._functions.get(name, ()) if node.lineno <= line <= (node.end_lineno or 0)]
        node = self._tree if function == "<module>" else max(around, key=lambda node: node.lineno, default=None)
        if node is not None and id(node) not in self._scopes:
            self._scopes[id(node)] = Scope(node)
        return self._scopes.get(id(node))

    @property
    def functions(self) -> list[_Function]:
        return [function for namesakes in self._functions.values() for function in namesakes]

    @cached_property
    def _tree(self) -> ast.Module | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self._text)
        except (SyntaxError, ValueError, RecursionError):
            return None

    @cached_property
    def _functions(self) -> dict[str, list[_Function]]:
        functions = defaultdict(list)
        for node in ast.walk(self._tree) if self._tree else ():
            if isinstance(node, _Function):
                functions[node.name].append(node)
        return functions


def names_in(statements: Iterable[ast.stmt]) -> tuple[set[str], set[str]]:
    """The variables that they read, and those that they assign, or assign an item or attribute of."""
    reads, writes = set[str](), set[str]()
    for statement in statements:
        reads.update(_reads(statement))
        for node in ast.walk(statement):
            if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
                while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
                    node = node.value
                writes.update(_targets(node))
    return reads, writes


def _reversed(pairs: Iterable[tuple[Step, Step]]) -> dict[Step, list[Step]]:
    found = defaultdict(list)
    for source, target in pairs:
        found[target].append(source)
    return found


def _reads(node: ast.AST) -> Iterator[str]:
    queue = [node]
    for inner in queue:
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load):
            yield inner.id
        elif isinstance(inner, ast.AugAssign) and isinstance(inner.target, ast.Name):
            yield inner.target.id
        elif isinstance(inner, ast.Call) and _called(inner) == "vars" and not inner.args:
            yield "locals"
        if isinstance(inner, _DEFERRED + _COMPREHENSIONS):
            yield from _free_names(inner)
        else:
            queue += ast.iter_child_nodes(inner)


def _free_names(node: ast.AST) -> set[str]:
    """What a function or comprehension reads from outside. Defaults, decorators and a first iterable are outside."""
    own: set[str] = set()
    outside: list[ast.AST] = []
    if isinstance(node, _COMPREHENSIONS):
        own = {name for loop in node.generators for name in _targets(loop.target)}
        outside = [node.generators[0].iter]
    elif isinstance(node, _Function | ast.Lambda):
        own = {argument.arg for argument in ast.iter_child_nodes(node.args) if isinstance(argument, ast.arg)}
        outside = [node.args, *getattr(node, "decorator_list", ())]
        queue: list[ast.AST] = list(node.body) if isinstance(node.body, list) else []
        for inner in queue:
            if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
                own.add(inner.id)
            elif not isinstance(inner, (*_DEFERRED, *_COMPREHENSIONS, ast.ClassDef)):
                queue += ast.iter_child_nodes(inner)
    inside = {name for child in ast.iter_child_nodes(node) for name in _reads(child)}
    return inside - own | {name for part in outside for name in _reads(part)}


def _without_others_parts(nodes: list[ast.AST], name: str) -> list[ast.AST]:
    """Leaves out the keys of a new dict, and `other.part` unless `other` may stand for an entry of the variable."""
    own = {name, *(node.arg for node in nodes if isinstance(node, ast.arg))}
    own |= {name_of(each) for node in nodes if isinstance(node, ast.comprehension) for each in ast.walk(node.target)}
    left_out: set[ast.AST | None] = {key for node in nodes if isinstance(node, ast.Dict) for key in node.keys}
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and getattr(node.value, "id", name) not in own:
            left_out.add(node.slice if isinstance(node, ast.Subscript) else node)
    return [node for node in nodes if node not in left_out]


def _header(statement: ast.stmt) -> Iterator[ast.AST]:
    """Its nodes, without those of its blocks."""
    for name, value in ast.iter_fields(statement):
        for child in () if name in _BLOCKS else value if isinstance(value, list) else [value]:
            yield from ast.walk(child) if isinstance(child, ast.AST) else ()


def _targets(node: ast.AST | None) -> list[str]:
    if isinstance(node, ast.Tuple | ast.List):
        return [name for element in node.elts for name in _targets(element)]
    return _targets(node.value) if isinstance(node, ast.Starred) else [node.id] if isinstance(node, ast.Name) else []


def _bound_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Assign | ast.Delete):
        return [name for target in node.targets for name in _targets(target)]
    return _targets(node.target) if isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value else []


def _empties(node: ast.stmt) -> bool:
    return isinstance(node, ast.Delete) or (isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant))


def _is_simple(node: ast.stmt) -> bool:
    return not any(hasattr(node, part) for part in _BLOCKS)


def _contains(outer: ast.stmt, inner: ast.stmt) -> bool:
    start, end = (inner.lineno, inner.col_offset), (inner.end_lineno or 0, inner.end_col_offset or 0)
    return (outer.lineno, outer.col_offset) <= start and end <= (outer.end_lineno or 0, outer.end_col_offset or 0)


def _called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


def _consumes(call: ast.Call) -> bool:
    return bool(call.args) and isinstance(call.args[0], ast.GeneratorExp) and _called(call) in _CONSUMERS
