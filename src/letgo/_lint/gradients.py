"""Where autograd graphs go in a function."""

import ast
from collections.abc import Iterator

from letgo._lint.classes import decorators
from letgo._lint.scopes import Scope
from letgo._lint.syntax import additions, arguments, assignments, carried, dotted, last_name, walk

_KEEP_GRAPH = frozenset({"mean", "sum", "clone", "cpu", "cuda", "to", "float", "double", "view", "squeeze", "sqrt"})
_SWITCHES = frozenset({"no_grad", "inference_mode", "set_grad_enabled"})
_BACKWARDS = frozenset({"backward", "manual_backward", "grad"})


def graph_sources(value: ast.expr) -> Iterator[ast.expr]:
    """The operands whose graphs are surely part of the value's: `loss` of `loss.mean() * n`, not of `loss.item()`."""
    pending = [value]
    while pending:
        for part in carried(pending.pop()):
            match part:
                case ast.BinOp(left, _, right):
                    pending += [right, left]
                case ast.UnaryOp(ast.USub(), inner):
                    pending.append(inner)
                case ast.Call(ast.Attribute(inner, method)) if method in _KEEP_GRAPH and dotted(inner) != "torch":
                    pending.append(inner)
                case ast.Call(ast.Attribute(_, "item" | "detach" | "tolist" | "numpy")) | ast.Constant():
                    pass
                case _:
                    yield part


def backpropagated(scope: Scope) -> set[str]:
    """The variables that the scope differentiates, or that it returns from a Lightning training step."""
    roots: list[ast.expr] = []
    for call in scope.calls:
        if isinstance(call.func, ast.Attribute) and call.func.attr in _BACKWARDS:
            if call.func.attr == "grad" and not scope.qualified(call.func).endswith("autograd.grad"):
                continue
            on_tensor = call.func.attr == "backward" and not call.args
            roots += [call.func.value] if on_tensor else call.args[:1]
    if scope.name == "training_step":
        roots += [node.value for node in scope.statements if isinstance(node, ast.Return) and node.value]
    found: set[str] = set()
    for root in roots:
        for source in graph_sources(root):
            # As in `scaler.scale(loss)` and `torch.stack(losses)`.
            parts = arguments(source) if isinstance(source, ast.Call) and _wraps(source) else [source]
            found.update(dotted(inner) for part in parts for inner in graph_sources(part))
    return found - {""}


def _wraps(call: ast.Call) -> bool:
    return last_name(call.func) in ("scale", "stack", "cat", "sum", "mean")


def derived_from(name: str, scope: Scope) -> set[str]:
    """The variable, and all that may be computed from it."""
    flows = [
        ({dotted(part) for part in walk(target) if dotted(part) != "self"}, {dotted(part) for part in walk(value)})
        for node in scope.statements
        for target, value in _stores(node)
    ]
    found, size = {name}, 0
    while size < len(found):
        size = len(found)
        found.update(*(targets - {""} for targets, sources in flows if sources & found))
    return found


def _stores(node: ast.stmt) -> list[tuple[ast.expr, ast.expr]]:
    if isinstance(node, ast.AugAssign):
        return [(node.target, node.value)]
    if isinstance(node, ast.For):
        return [(node.target, node.iter)]
    return [*assignments(node), *additions(node)]


def grad_is_off(statement: ast.stmt, scope: Scope) -> bool:
    items = [item for outer in scope.ancestors(statement) for item in getattr(outer, "items", ())]
    return bool(_SWITCHES & {*decorators(scope), *map(last_name, walk(*items))})
