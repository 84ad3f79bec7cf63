"""An autograd function's output stored on its ctx."""

import ast
from collections.abc import Iterator

from letgo._lint.classes import Class, drops
from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.flow import Trail, holds
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import Function, arguments, assignments, carried, dotted, last_name, parameters, words
from letgo._lint.values import has_tensor, is_plain_variable

# Results of these have no gradient, and so no grad_fn to close the loop.
_INTEGRAL = frozenset({"argmax", "argmin", "argsort", "nonzero", "long", "int", "bool", "randint", "randperm"})


def find(module: Module) -> Iterator[Hit]:
    for method in module.functions:
        if method.name not in ("forward", "setup_context") or not method.parent:
            continue
        if not isinstance(method.node, Function) or not isinstance(method.parent.node, ast.ClassDef):
            continue
        names = [parameter.arg for parameter in parameters(method.node)]
        if not names or names[0] == "self":
            continue
        kind = Class(method.parent)
        if not any(base.endswith("Function") for base in kind.foreign_bases):
            continue
        if method.name == "forward" and kind.method("setup_context"):
            continue
        for statement in method.statements:
            for target, value in assignments(statement):
                if isinstance(target, ast.Attribute) and dotted(target.value) == names[0]:
                    output = _output(target, value, statement, method, names)
                    if output and not _is_dropped(target.attr, kind):
                        yield Hit(
                            statement,
                            f"`{dotted(target)}` holds the output `{output}`, whose grad_fn is `{names[0]}`, a cycle "
                            f"that keeps the graph alive; use `{names[0]}.save_for_backward`",
                        )


def _output(target: ast.Attribute, value: ast.expr, statement: ast.stmt, method: Scope, given: list[str]) -> str:
    """The name of the differentiable output that the statement stores, or ""."""
    stored = {dotted(part) for part in carried(value) if isinstance(part, ast.Name)}
    stored |= {dotted(other) for other, same in assignments(statement) if same is value and isinstance(other, ast.Name)}
    stored -= _marked(method, "mark_non_differentiable")
    if method.name == "setup_context":
        whole = not _marked(method, "mark_non_differentiable")
        return given[2] if whole and stored.intersection(given[2:3]) else ""
    returns = {node.lineno: node.value for node in method.statements if isinstance(node, ast.Return) and node.value}
    for name in sorted(stored):
        if _is_differentiable(name, method):
            for out in Trail(method, statement, {name}).exits():
                result = returns.get(out.line) if out.way == "return" else None
                if result and holds(result, out.held | {dotted(target)}) and _is_tensor(name, result, method):
                    return name
    fresh = isinstance(value, ast.Call | ast.BinOp) and not _is_integral(value)
    return dotted(target) if fresh and dotted(target) in map(dotted, returns.values()) else ""


def _is_differentiable(name: str, method: Scope) -> bool:
    nodes = method.bindings.get(name, [])
    if all(isinstance(node, ast.arg) for node in nodes):
        return name in _marked(method, "mark_dirty")  # otherwise autograd hands out a view of the input
    return not is_plain_variable(name, method) and not any(map(_is_integral, method.values(name)))


def _is_tensor(name: str, result: ast.expr, method: Scope) -> bool:
    """The first result is taken for a tensor. The later ones are often indices, sizes or handles."""
    if not isinstance(result, ast.Tuple) or dotted(result.elts[0]) == name:
        return True
    values = method.values(name)
    return bool(values) and all(
        value and (has_tensor(value, method) or _is_torch_call(value, method)) for value in values
    )


def _is_torch_call(value: ast.expr, method: Scope) -> bool:
    return isinstance(value, ast.Call) and method.qualified(value.func).rpartition(".")[0] in (
        "torch",
        "torch.nn.functional",
    )


def _is_integral(value: ast.expr | None) -> bool:
    if not isinstance(value, ast.Call):
        return isinstance(value, ast.Compare)
    types = {word for given in arguments(value) if isinstance(given, ast.Attribute) for word in words(given.attr)}
    return last_name(value.func) in _INTEGRAL or bool(types & {"int", "uint", "long", "bool"})


def _marked(method: Scope, marker: str) -> set[str]:
    calls = (call for call in method.calls if last_name(call.func) == marker)
    return {dotted(part) for call in calls for given in call.args for part in carried(given)}


def _is_dropped(attribute: str, kind: Class) -> bool:
    backward = kind.method("backward")
    if not backward or not isinstance(backward.node, Function):
        return False
    return any(drops(backward, f"{first.arg}.{attribute}") for first in parameters(backward.node)[:1])


RULE = Rule("LG008", "output-on-ctx", "An autograd function stores its output on ctx", find)
