"""Whether a dict outlives the call that makes it."""

import ast
from typing import Literal

from letgo._lint.scopes import Scope
from letgo._lint.syntax import ADDERS, Function, assignments, dotted, last_name, root_name

Fate = Literal["dropped", "returned", "stored"]
_ORDER: tuple[Fate, ...] = ("dropped", "returned", "stored")
_DEPTH = 5


def fate_of(node: ast.AST, scope: Scope, depth: int = _DEPTH) -> Fate:
    """What becomes of an expression's value. A function that is given it is trusted not to keep it."""
    outer = scope.parents[node]
    match outer:
        case ast.Return() | ast.Yield():
            return "returned"
        case ast.Tuple() | ast.List() | ast.keyword(str()):
            return fate_of(outer, scope, depth)
        case ast.Dict(keys, values) if any(key and value is node for key, value in zip(keys, values, strict=True)):
            return fate_of(outer, scope, depth)
        case ast.IfExp(test) if node is not test:
            return fate_of(outer, scope, depth)
        case ast.Call(ast.Attribute(box, method)) if method in ADDERS - {"update", "extend"}:
            return fate_of_variable(box, scope, depth)
        case ast.Call(function) if last_name(function) in ("FunctionType", "partial") and node is not function:
            return fate_of(outer, scope, depth)
        case ast.Assign() | ast.AnnAssign() | ast.NamedExpr():
            targets = [target for target, value in assignments(outer) if value is node]
            return _longest([fate_of_variable(target, scope, depth) for target in targets])
    return "dropped"


def fate_of_variable(place: ast.expr, scope: Scope, depth: int = _DEPTH) -> Fate:
    """What becomes of a value that is put in a variable, an attribute or an item."""
    name = root_name(place)
    if not name or not depth:
        return "dropped"
    if not scope.is_function:
        return "dropped" if isinstance(place, ast.Name) and _is_pruned(name, scope) else "stored"
    if name not in scope.bindings:
        return "stored"
    if any(isinstance(node, ast.arg) for node in scope.bindings[name]) and not isinstance(place, ast.Name):
        return "stored"
    if _is_pruned(name, scope):
        return "dropped"
    carriers: list[ast.AST] = [use for use in scope.uses.get(name, ()) if isinstance(use.ctx, ast.Load)]
    carriers += _compiled_in(name, scope)
    carriers += [outer for use in carriers for outer in scope.ancestors(use) if isinstance(outer, ast.Lambda)]
    for node, inner in scope.inner.items():
        if isinstance(node, Function) and name in inner.free:
            carriers += [use for use in scope.uses.get(inner.name, ()) if isinstance(use.ctx, ast.Load)]
    return _longest([fate_of(carrier, scope, depth - 1) for carrier in carriers])


def callers_drop_result(function: Scope) -> bool:
    """Whether the function is a helper of this file, and none of its callers here keeps what it returns."""
    if function.parent is function.module.top and not function.name.startswith("_"):
        return False
    fates = [
        fate_of(call, scope)
        for scope in function.module.mentioning(function.name)
        for call in scope.calls
        if last_name(call.func) == function.name
    ]
    return bool(fates) and _longest(fates) == "dropped"


def _compiled_in(name: str, scope: Scope) -> list[ast.AST]:
    """What is taken out of a dict that `exec` ran in: a function defined there has the dict as its globals."""
    if not any(dotted(call.func) == "exec" and name in map(dotted, call.args[1:2]) for call in scope.calls):
        return []
    items = (scope.parents[use] for use in scope.uses[name])
    return [item for item in items if isinstance(item, ast.Subscript) and isinstance(item.ctx, ast.Load)]


def _is_pruned(name: str, scope: Scope) -> bool:
    """Whether the dict is emptied, thinned out, or replaced by something made from it."""
    for use in scope.uses.get(name, ()):
        match scope.parents[use]:
            case ast.Attribute(_, "clear" | "pop") | ast.Subscript(ctx=ast.Del()):
                return True
        rebuilt = [value for target, value in assignments(scope.statement_of(use)) if dotted(target) == name]
        if any(value in scope.ancestors(use) and not isinstance(value, ast.Dict | ast.BinOp) for value in rebuilt):
            return True
    return False


def _longest(fates: list[Fate]) -> Fate:
    return max(fates, key=_ORDER.index, default="dropped")
