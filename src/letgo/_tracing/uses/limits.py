"""Finds the limit at which a program trims a container by hand."""

import ast
import math
from collections.abc import Iterator, Mapping, Sequence

from letgo._tracing.syntax import called, name_of
from letgo._tracing.uses.mentions import FUNCTIONS, Place, SourceFile
from letgo._tracing.uses.values import Values

UNKNOWN = 0
_ABOVE, _BELOW = (ast.Gt, ast.GtE), (ast.Lt, ast.LtE)
_EXITS = (ast.Return, ast.Continue, ast.Break)


def limit_of(mentions: Sequence[Place], length: int, values: Values) -> int | None:
    """In entries, or UNKNOWN. None if there is no limit, or the container has outgrown it, so that it does not work."""
    limits = [*_guards(mentions, length, values), *_windows(mentions, values)]
    # A capture may fall between adding an entry and trimming one.
    working = [math.ceil(limit) for limit in limits if limit and length - 1 <= limit < math.inf]
    return min(working) if working else UNKNOWN if None in limits else None


def _guards(mentions: Sequence[Place], length: int, values: Values) -> Iterator[float | None]:
    """`if len(items) > limit: items.pop(0)`, `if len(items) < limit: items.append(...)`, and their relatives."""
    fills = [each for each in mentions if each.is_fill]
    drops = [each for each in mentions if each.is_removal or (each.is_store and not each.is_fill)]
    lengths = {each.parent.node for each in mentions if each.passed_to == "len"}
    helpers = _predicates(mentions, lengths)
    for file in {each.file for each in mentions}:
        lengths |= _lengths_of_self(file, mentions)
        for place in file.places((ast.If, ast.While)):
            branch = place.node
            assert isinstance(branch, ast.If | ast.While)
            for small, large, is_full in _comparisons(branch.test, lengths, helpers):
                full, spare = (branch.body, branch.orelse) if is_full else (branch.orelse, branch.body)
                trims = _runs_any(full, drops)
                if small in lengths:
                    leaves = bool(full) and isinstance(full[-1], _EXITS) and any(f.scope is place.scope for f in fills)
                    if (
                        (trims and not _falls_behind(place, fills, drops))
                        or leaves
                        or any(each.is_in(spare) for each in fills)
                    ):
                        yield _limit(Place(file, large), values)
                elif _runs_any(full, [each for each in drops if each.is_removal]) or (
                    any(each.is_in(full) and each.subscript for each in fills)
                    and any(each.is_in(spare) and each.method for each in fills)
                ):  # the program keeps its own count, of entries or of bytes
                    count, most = values.number(Place(file, small)), values.number(Place(file, large))
                    if type(count) is int and most and 0 < count <= most:
                        yield length * most / count


def _falls_behind(guard: Place, fills: Sequence[Place], drops: Sequence[Place]) -> bool:
    """Whether an `if` takes out single entries, and fewer than the statements beside it add."""
    taken = [each for each in drops if each.is_in([guard.node])]
    is_single = all(
        each.method.startswith("pop") and each.enclosing(ast.stmt) in _branches(guard.node) for each in taken
    )
    if not (taken and is_single and isinstance(guard.node, ast.If)):
        return False
    beside = next((block for block in _blocks(guard.parent.node) if guard.node in block), [])
    added = [each for each in fills if each.enclosing(ast.stmt) in beside]
    return len(added) > len(taken) or any(each.method == "extend" for each in added)


def _blocks(node: ast.AST) -> list[list[ast.stmt]]:
    return [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]


def _branches(node: ast.AST) -> list[ast.stmt]:
    return [statement for block in _blocks(node) for statement in block]


def _limit(place: Place, values: Values) -> float | None:
    """A limit that is set to None is switched off."""
    return math.inf if values.is_unset(place) else values.number(place)


def _lengths_of_self(file: SourceFile, mentions: Sequence[Place]) -> set[ast.AST]:
    """`len(self)`, in a class whose `__len__` gives the container's."""
    owners = [each.enclosing(ast.ClassDef) for each in mentions if getattr(each.scope, "name", "") == "__len__"]
    selves = (each for each in file.places(ast.Name) if name_of(each.node) == "self" and each.passed_to == "len")
    return {each.parent.node for each in selves if each.enclosing(ast.ClassDef) in owners}


def _predicates(mentions: Sequence[Place], lengths: set[ast.AST]) -> dict[str, ast.expr]:
    """By name, what each function such as `is_full` returns."""
    returns = ((each.scope, each.enclosing(ast.Return)) for each in mentions if each.parent.node in lengths)
    return {scope.name: end.value for scope, end in returns if isinstance(scope, FUNCTIONS) and end and end.value}


def _comparisons(
    test: ast.expr, lengths: set[ast.AST], helpers: Mapping[str, ast.expr]
) -> Iterator[tuple[ast.AST, ast.AST, bool]]:
    """Each with the count first, and whether the test holds when the container is full."""
    for node in test.values if isinstance(test, ast.BoolOp) else [test]:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield from ((count, most, not full) for count, most, full in _comparisons(node.operand, lengths, helpers))
        elif helper := helpers.get(called(node) or name_of(node)):
            yield from _comparisons(helper, lengths, {})
        elif isinstance(node, ast.Compare) and len(node.ops) == 1:
            left, kind, right = node.left, node.ops[0], node.comparators[0]
            if isinstance(kind, _ABOVE + _BELOW):
                swap = right in lengths
                yield (right if swap else left), (left if swap else right), isinstance(kind, _ABOVE) != swap
            elif isinstance(kind, ast.Eq) and left in lengths:
                yield left, right, True


def _runs_any(body: Sequence[ast.stmt], places: Sequence[Place]) -> bool:
    """Directly, or in a function that the statements call."""
    names = {called(node) for statement in body for node in ast.walk(statement) if isinstance(node, ast.Call)}
    return any(each.is_in(body) or (isinstance(each.scope, FUNCTIONS) and each.scope.name in names) for each in places)


def _windows(mentions: Sequence[Place], values: Values) -> Iterator[float | None]:
    """`items = items[-limit:]`, `del items[:-limit]` and `items[step % limit] = ...`."""
    for mention in mentions:
        subscript, bound = mention.subscript, None
        if subscript and isinstance(subscript.ctx, ast.Del) and isinstance(part := subscript.slice, ast.Slice):
            bound = _negated(part.upper) if part.lower is None else part.lower if part.upper is None else None
        elif subscript and mention.is_fill:
            index = subscript.slice
            bound = index.right if isinstance(index, ast.BinOp) and isinstance(index.op, ast.Mod) else None
        elif mention.is_store or (subscript and mention.parent.is_store):
            statement = mention.enclosing(ast.stmt)
            if isinstance(statement, ast.Assign) and any(each.is_in([statement.value]) for each in mentions):
                bound = _kept_by(statement.value)
        if bound is not None:
            yield _limit(Place(mention.file, bound), values)


def _kept_by(value: ast.expr) -> ast.expr | None:
    if isinstance(value, ast.Call) and called(value) in ("nlargest", "nsmallest") and value.args:
        return value.args[0]
    if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):  # such as .detach()
        return _kept_by(value.func.value)
    if not isinstance(value, ast.Subscript):
        return None
    for part in value.slice.elts if isinstance(value.slice, ast.Tuple) else [value.slice]:
        if isinstance(part, ast.Slice) and (part.lower is None) != (part.upper is None):
            return _negated(part.lower) if part.lower else None if _negated(part.upper) else part.upper
    return None


def _negated(node: ast.expr | None) -> ast.expr | None:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and (factor := _negated(node.left)):
        return ast.BinOp(factor, node.op, node.right)
    return node.operand if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) else None
