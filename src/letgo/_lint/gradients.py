"""Where autograd graphs go in a function."""

import ast
from collections.abc import Iterator

from letgo._lint.classes import decorators
from letgo._lint.scopes import Scope
from letgo._lint.syntax import additions, arguments, assignments, carried, dotted, last_name, walk, words

_KEEP_GRAPH = frozenset({"mean", "sum", "clone", "cpu", "cuda", "to", "float", "double", "view", "squeeze", "sqrt"})
_SWITCHES = frozenset({"no_grad", "inference_mode", "set_grad_enabled"})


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
    """The variables that are a part of something the scope differentiates."""
    return {name for root, _ in _roots(scope) for name in _operands(root)}


def spent_losses(scope: Scope) -> set[str]:
    """The variables that surely have a graph, and whose backward pass is the last: `loss` of `loss / n`, not `n`."""
    found: set[str] = set()
    for root, call in _roots(scope):
        if call and (last_name(call.func) == "grad" or any(given.arg == "create_graph" for given in call.keywords)):
            continue
        names = _operands(root)
        alone = call is not None and not call.args and not isinstance(root, ast.BinOp) and len(names) == 1
        found.update(name for name in names if alone or _is_named_loss(name))
    return found


def _is_named_loss(name: str) -> bool:
    found = words(name.rpartition(".")[2])
    return "loss" in found and not found & {"scale", "weight", "coef", "factor", "lambda"}


def _roots(scope: Scope) -> Iterator[tuple[ast.expr, ast.Call | None]]:
    """What is differentiated, and by which call. Lightning does it for what a training step returns."""
    for call in scope.calls:
        match call:
            case ast.Call(ast.Attribute(tensor, "backward"), []):
                yield tensor, call
            case ast.Call(ast.Attribute(tensor, "backward" | "manual_backward"), [first, *_]):
                yield from ((tensor, call), (first, call))
            case ast.Call(function, [first, *_]) if scope.qualified(function).endswith("autograd.grad"):
                yield first, call
    if scope.name == "training_step":
        yield from ((node.value, None) for node in scope.statements if isinstance(node, ast.Return) and node.value)


def _operands(root: ast.expr) -> set[str]:
    found: set[str] = set()
    for source in graph_sources(root):
        # As in `scaler.scale(loss)` and `torch.stack(losses)`.
        parts = arguments(source) if isinstance(source, ast.Call) and _wraps(source) else [source]
        found.update(dotted(inner) for part in parts for inner in graph_sources(part))
    return found - {"", "self"}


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
