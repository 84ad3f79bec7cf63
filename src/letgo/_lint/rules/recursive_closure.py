"""An inner function that calls itself, and so keeps its own closure alive."""

import ast
from collections.abc import Iterator

from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.escapes import fate_of
from letgo._lint.fixes import plan_release, runs_later
from letgo._lint.flow import Trail
from letgo._lint.payloads import may_hold_tensors
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import Function


def find(module: Module) -> Iterator[Hit]:
    for outer in module.functions:
        inner = {scope.name: scope for scope in outer.inner.values() if scope.is_function}
        if not any(scope.text.count(name) > (scope.name == name) for scope in inner.values() for name in inner):
            continue
        reported: set[str] = set()
        for name, function in inner.items():
            if name in reported or name not in (reached := _reached(function, inner)):
                continue
            loop = {other for other in reached & inner.keys() if name in _reached(inner[other], inner)}
            reported |= loop
            held = [variable for variable in sorted(reached - inner.keys()) if may_hold_tensors(variable, outer)]
            if held and all(_is_local_helper(inner[member], outer) for member in loop):
                yield from _check(function, [inner[member] for member in loop], held, outer)


def _check(function: Scope, loop: list[Scope], held: list[str], outer: Scope) -> Iterator[Hit]:
    assert isinstance(function.node, Function)
    name = function.name
    trails = {
        member: Trail(outer, member.node, {member.name}).exits() for member in loop if isinstance(member.node, Function)
    }
    if all(trails.values()):
        names = ", ".join(f"`{variable}`" for variable in held[:3]) + (" and more" if held[3:] else "")
        certain = len(loop) == 1 and ends_with_its_calls(function, outer)
        yield Hit(
            function.node,
            f"`{name}` refers to itself through its closure, a cycle that keeps {names} alive after the call; "
            f"move it out of the function, or set `{name} = None` in a finally block",
            plan_release(name, outer, trails[function], reader=function) if certain else None,
        )


def _reached(function: Scope, siblings: dict[str, Scope]) -> set[str]:
    """The outer variables that a function's closure leads to."""
    found: set[str] = set()
    pending = [function]
    while pending:
        new = pending.pop().free - found
        found |= new
        pending.extend(siblings[name] for name in new if name in siblings)
    return found


def _is_local_helper(function: Scope, outer: Scope) -> bool:
    """A function that is handed out needs its closure for as long as it lives, and that may be for good."""
    if function.name not in outer.bindings:
        return False
    return all(
        fate_of(use, outer) == "dropped" for use in outer.uses.get(function.name, ()) if isinstance(use.ctx, ast.Load)
    )


def ends_with_its_calls(function: Scope, outer: Scope) -> bool:
    """Whether the function cannot run once the statements that call it are over."""
    if not isinstance(function.node, ast.FunctionDef) or function.node.decorator_list:
        return False
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in function.parents):
        return False
    if any(function.name in inner.free for inner in function.inner.values()):
        return False
    return all(
        getattr(scope.parents[use], "func", None) is use and not runs_later(use, scope)
        for scope in (function, outer)
        for use in scope.uses.get(function.name, ())
    )


RULE = Rule("LG004", "recursive-closure", "An inner function that calls itself keeps its closure alive", find)
