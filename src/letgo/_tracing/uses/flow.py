"""Which values depend on which, within one function. Names are compared as text, in any order of statements."""

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence

from letgo._tracing.graph_flow import is_backward
from letgo._tracing.syntax import Outline, called, header, leading_to, name_of
from letgo._tracing.uses.mentions import ADDERS, FUNCTIONS, Place, SourceFile


def derived_from(scope: ast.AST, names: Iterable[str]) -> set[str]:
    """The names, and those of all that is computed from them or has them added."""
    found, flows = set(names), list(_flows(scope))
    while more := {name for sources, targets in flows if sources & found for name in targets} - found:
        found |= more
    return found


def feeds_itself(store: Place) -> bool:
    """Whether the value that is assigned here depends on the one that it replaces."""
    statement, name = store.enclosing((ast.stmt, ast.NamedExpr)), name_of(store.node)
    if isinstance(statement, ast.AugAssign):
        return True
    value = getattr(statement, "value", None)
    return value is not None and bool(names_in(value) & derived_from(store.scope, [name]))


def may_reach_backward(places: Iterable[Place], files: Sequence[SourceFile]) -> bool:
    """Whether these variables, or what these statements assign, may go into a backward pass in one of the files."""
    calls = [place for file in files for place in file.places(ast.Call)]
    starts = {name for place in calls if is_backward(name := called(place.node))}
    walkers = leading_to(starts, [Outline(file.tree) for file in files])
    queue, followed = list(places), set[str]()
    for place in queue:
        if isinstance(place.node, ast.stmt):
            if any(_is_walked_at_once(node, walkers) for part in header(place.node) for node in ast.walk(part)):
                return True
            names = {name for _, targets in _flows(place.node) for name in targets}
        else:
            names = {name_of(place.node)}
        derived, scope = derived_from(place.scope, names), place.scope
        given = [node for node in ast.walk(scope) if isinstance(node, ast.Call | ast.Return | ast.Yield)]
        given = [node for node in given if names_in(node) & derived or node is place.node]
        if any(called(node) in walkers for node in given):
            return True
        if isinstance(scope, FUNCTIONS) and scope.name not in followed and not all(map(called, given)):
            followed.add(scope.name)  # it is returned
            statements = ((each.file, each.enclosing(ast.stmt)) for each in calls if called(each.node) == scope.name)
            queue += (Place(file, statement) for file, statement in statements if statement)
    return False


def _is_walked_at_once(node: ast.AST, walkers: Collection[str]) -> bool:
    """As in `loss_of(batch).backward()` and `update(rollout())`."""
    inner = (part for child in ast.iter_child_nodes(node) for part in ast.walk(child))
    return is_backward(called(node)) or (called(node) in walkers and any(map(called, inner)))


def names_in(node: ast.AST) -> set[str]:
    return {name_of(part) for part in ast.walk(node)} - {"", "self"}


def _flows(scope: ast.AST) -> Iterator[tuple[set[str], set[str]]]:
    for node in ast.walk(scope):
        if isinstance(node, ast.Assign):
            yield names_in(node.value), {name for target in node.targets for name in _assigned(target)}
        elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
            yield names_in(node.value), _assigned(node.target)
        elif isinstance(node, ast.For | ast.comprehension):
            yield names_in(node.iter), _assigned(node.target)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in ADDERS:
            yield {name for part in node.args for name in names_in(part)}, _assigned(node.func.value)


def _assigned(target: ast.AST) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return {name for part in target.elts for name in _assigned(part)}
    return _assigned(target.value) if isinstance(target, ast.Subscript | ast.Starred) else {name_of(target)} - {""}
