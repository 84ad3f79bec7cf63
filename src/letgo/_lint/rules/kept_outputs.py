"""An evaluation loop that keeps a model's outputs, each with its graph."""

import ast
import re
from collections.abc import Iterator

from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.gradients import grad_is_off, graph_sources
from letgo._lint.rules.summed_loss import accumulations, spans_steps, variable_of
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import Loop, assignments, dotted, last_name, words

# These last beyond their own statement, and so may hold for any function of the file.
_FREEZES = re.compile(
    r"requires_grad_?\s*[(=]\s*False|\.freeze\w*\(|^\s*[\w.]*set_grad_enabled\(|quantize", re.MULTILINE
)
_NEEDS_GRAPH = ("backward", "manual_backward", "grad")
_OUTPUT_FIELDS = ("logits", "last_hidden_state", "pooler_output", "hidden_states", "sample")
_LOSS_WORDS = frozenset({"loss", "criterion"})  # LG009 has these


def find(module: Module) -> Iterator[Hit]:
    if ".eval()" not in module.text or "torch" not in module.text or _FREEZES.search(module.text):
        return
    for scope in module.mentioning(".eval()"):
        for statement in scope.statements:
            for total, term in accumulations(statement):
                name = variable_of(total)
                loop = next((node for node in scope.ancestors(statement) if isinstance(node, Loop)), None)
                if not loop or not name or not spans_steps(name, statement, scope):
                    continue
                call = next(filter(None, (_model_call(one, statement, scope) for one in graph_sources(term))), None)
                if call and _builds_needless_graph(scope.statement_of(call), loop, scope):
                    yield Hit(
                        statement,
                        f"`{name}` keeps the outputs of `{dotted(call.func)}` with their autograd graphs, and so every "
                        "batch's activations; `eval()` does not turn gradients off, so use `with torch.no_grad():`",
                    )


def _model_call(value: ast.expr, statement: ast.stmt, scope: Scope) -> ast.Call | None:
    """The call of a model in evaluation mode that this value is, or is a part of."""
    while isinstance(value, ast.Subscript) or (isinstance(value, ast.Attribute) and value.attr in _OUTPUT_FIELDS):
        value = value.value
    if isinstance(value, ast.Name) and not words(value.id) & _LOSS_WORDS:
        earlier = (node for node in scope.statements if node.lineno < statement.lineno)
        given = [(node, one) for node in earlier for target, one in assignments(node) if dotted(target) == value.id]
        sources = (_model_call(source, given[-1][0], scope) for source in graph_sources(given[-1][1])) if given else ()
        return next(filter(None, sources), None)
    if not isinstance(value, ast.Call) or not dotted(value.func):
        return None
    switches = (f"{dotted(value.func)}.eval", f"{dotted(value.func)}.train")
    modes = [call for call in scope.calls if dotted(call.func) in switches and call.lineno < value.lineno]
    return value if modes and last_name(max(modes, key=lambda call: call.lineno).func) == "eval" else None


def _builds_needless_graph(statement: ast.stmt, loop: Loop, scope: Scope) -> bool:
    passes = (call for call in scope.calls if last_name(call.func) in _NEEDS_GRAPH)
    if grad_is_off(statement, scope) or any(call.lineno >= loop.lineno for call in passes):
        return False
    if any(last_name(node) == "requires_grad_" for node in scope.parents):  # its caller wants the inputs' gradients
        return False
    callers = scope.module.mentioning(f"{scope.name}(") if scope.is_function else []
    calls = [(call, other) for other in callers for call in other.calls if last_name(call.func) == scope.name]
    return not any(grad_is_off(other.statement_of(call), other) for call, other in calls)


RULE = Rule("LG011", "kept-outputs", "An evaluation loop keeps a model's outputs with gradients on", find)
