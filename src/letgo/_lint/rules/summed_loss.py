"""A loss that is summed, or collected, together with its graph."""

import ast
import math
import re
from collections.abc import Iterator

from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.gradients import backpropagated, derived_from, grad_is_off, graph_sources, spent_losses
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import Loop, assignments, dotted, last_name, root_name, walk, words

_GRAD_SWITCH = re.compile(r"no_grad|inference_mode|set_grad_enabled|requires_grad_?\s*[(=]\s*False|\.freeze\(")
_LOSS_WORDS = frozenset({"loss", "criterion", "entropy"})


def find(module: Module) -> Iterator[Hit]:
    for scope in module.mentioning("backward", "loss", "criterion"):
        for statement in scope.statements:
            for total, term in accumulations(statement):
                if loss := _leaking_loss(total, term, statement, scope):
                    yield Hit(
                        statement,
                        f"`{ast.unparse(total)}` takes in `{loss}` with its autograd graph, so every step's graph "
                        "stays alive; use `.detach()` or `.item()`",
                    )


def accumulations(statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr]]:
    match statement:
        case ast.AugAssign(total, ast.Add(), term):
            yield total, term
        case ast.Assign([total], ast.BinOp(_, ast.Add()) as term) if dotted(total) in map(dotted, graph_sources(term)):
            if dotted(total):
                yield total, term
        case ast.Expr(ast.Call(ast.Attribute(total, "append"), [term])):
            yield total, term


def _leaking_loss(total: ast.expr, term: ast.expr, statement: ast.stmt, scope: Scope) -> str:
    name = variable_of(total)
    sources = [source for source in graph_sources(term) if dotted(source) != name]
    if not name or not sources or not spans_steps(name, statement, scope):
        return ""
    fed = derived_from(name, scope)
    if fed & backpropagated(scope) or grad_is_off(statement, scope):
        return ""
    outlives = root_name(total) not in scope.bindings or "." in name
    if outlives and _is_trained_elsewhere(name.rpartition(".")[2], scope):
        return ""
    for source in sources:
        if dotted(source) in spent_losses(scope) and _is_attached(dotted(source), statement, scope):
            return dotted(source)
        if _is_untrained_loss(source, fed, name, statement, scope):
            return ast.unparse(source)
    return ""


def variable_of(total: ast.expr) -> str:
    while isinstance(total, ast.Subscript):
        total = total.value
    return dotted(total)


def spans_steps(name: str, statement: ast.stmt, scope: Scope) -> bool:
    """Whether the total lives through many runs of the statement."""
    loop = next((node for node in scope.ancestors(statement) if isinstance(node, Loop)), None)
    others = [node for node in walk(*(loop or scope.node).body) if node is not statement]
    if any(dotted(target) == name for node in others for target, _ in assignments(node)):
        return False
    return bool(loop) or (scope.is_function and ("." in name or name not in scope.bindings))


def _is_trained_elsewhere(attribute: str, scope: Scope) -> bool:
    """Whether another function of the file may backpropagate the total."""
    for other in scope.module.mentioning(attribute):
        for name in {dotted(node) for node in other.parents if last_name(node) == attribute}:
            if name and derived_from(name, other) & backpropagated(other):
                return True
    return False


def _is_attached(loss: str, statement: ast.stmt, scope: Scope) -> bool:
    """Whether the name's value here is the one that is backpropagated: `loss = loss.item()` may come first."""
    if any(dotted(call.func) == f"{loss}.detach_" and call.lineno < statement.lineno for call in scope.calls):
        return False
    start, end = 0, math.inf  # the lines between which the name has this value
    for node in scope.statements:
        for value in (value for target, value in assignments(node) if dotted(target) == loss):
            if node.lineno < statement.lineno:
                start = start if loss in map(dotted, graph_sources(value)) else value.lineno
            elif loss not in map(dotted, walk(value)):
                end = min(end, value.lineno)
    backwards = [call.lineno for call in scope.calls if "backward" in last_name(call.func)]
    return not backwards or any(start <= line <= end for line in backwards)


def _is_untrained_loss(source: ast.expr, fed: set[str], name: str, statement: ast.stmt, scope: Scope) -> bool:
    """A loss that nothing backpropagates, in a file that never turns gradients off."""
    if isinstance(source, ast.Name) and len(values := scope.values(source.id)) == 1 and values[0]:
        source = values[0]
    if not isinstance(source, ast.Call) or not words(last_name(source.func)) & _LOSS_WORDS:
        return False
    if "torch" not in scope.module.text or _GRAD_SWITCH.search(scope.module.text):
        return False
    if not _returns_tensor(source, scope):
        return False
    if any(last_name(call.func) == "eval" and not call.args for call in scope.calls):
        return True
    if scope.parent and any(sibling.name == "forward" for sibling in scope.parent.inner.values()):
        return False  # a layer's auxiliary loss is for its trainer to collect
    # Outside an evaluation loop, the total may be a part of a larger loss, unless nothing in the file reads it.
    attribute = name.rpartition(".")[2]
    return "." in name and not any(
        last_name(node) == attribute
        and isinstance(getattr(node, "ctx", None), ast.Load)
        and not _is_logged(node, other)
        for other in scope.module.mentioning(attribute)
        for node in other.parents
    )


def _is_logged(node: ast.AST, scope: Scope) -> bool:
    return any(
        isinstance(outer, ast.JoinedStr)
        or (isinstance(outer, ast.Call) and last_name(outer.func) in ("item", "float", "print", "append"))
        for outer in scope.ancestors(node)
    )


def _returns_tensor(call: ast.Call, scope: Scope) -> bool:
    """A function of the file is read. One from elsewhere is taken for a loss module or a torch function."""
    name = last_name(call.func)
    defined = [function for function in scope.module.functions if function.name == name]
    if not defined:
        origin = scope.qualified(call.func)
        return origin.startswith("torch.") or root_name(call.func) not in scope.module.imports
    results = [(node.value, f) for f in defined for node in f.statements if isinstance(node, ast.Return)]
    return bool(results) and all(
        value and any(_is_torch(source, function) for source in graph_sources(value)) for value, function in results
    )


def _is_torch(value: ast.expr, scope: Scope) -> bool:
    return isinstance(value, ast.Call) and scope.qualified(value.func).startswith("torch.")


RULE = Rule("LG009", "summed-loss", "A loss is summed or collected with its autograd graph", find)
