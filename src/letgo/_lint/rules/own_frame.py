"""A frame bound to its own local."""

import ast
from collections.abc import Iterator

from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.fixes import plan_release
from letgo._lint.flow import NOTHING, Held, Trail, rebound
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import Loop, assignments, carried, last_name, walk


class _FrameTrail(Trail):
    def summary(self, statement: ast.stmt, held: Held) -> Held | None:
        # A loop that climbs the stack is there to get past its own frame.
        if isinstance(statement, Loop) and any(last_name(node) == "f_back" for node in walk(statement)):
            return None if held - rebound(statement) else NOTHING
        return None


def find(module: Module) -> Iterator[Hit]:
    for scope in module.mentioning("currentframe", "_getframe", "stack"):
        if not scope.is_function:
            continue
        for statement in scope.statements:
            for target, value in assignments(statement):
                if isinstance(target, ast.Name) and _has_own_frame(value, scope) and target.id in scope.bindings:
                    yield from _check(target.id, statement, scope)
            if isinstance(statement, ast.If) and ":=" in module.lines[statement.lineno - 1]:
                for node in walk(statement.test):
                    if isinstance(node, ast.NamedExpr) and _has_own_frame(node.value, scope):
                        yield from _check(node.target.id, statement, scope)


def _check(name: str, statement: ast.stmt, scope: Scope) -> Iterator[Hit]:
    if isinstance(statement, ast.If) and len(scope.uses[name]) > sum(_reads(use) for use in scope.uses[name]) + 1:
        return  # the branch may let go, and a trail starts only after its statement
    if name in scope.bindings and (exits := _FrameTrail(scope, statement, {name}).exits()):
        yield Hit(
            statement,
            f"`{name}` holds its own frame, a cycle that keeps the locals of every caller alive; "
            f"`del {name}` in a finally block",
            plan_release(name, scope, exits),
        )


def _reads(use: ast.Name) -> bool:
    return isinstance(use.ctx, ast.Load)


def _has_own_frame(value: ast.expr, scope: Scope) -> bool:
    return any(_is_own_frame(part, scope) or _is_own_stack(part, scope) for part in carried(value))


def _is_own_frame(value: ast.expr, scope: Scope) -> bool:
    match value:
        case ast.Call(function, [] | [ast.Constant(0)], []):
            return scope.refers_to(function, "inspect.currentframe", "sys._getframe")
        case ast.Attribute(record, "frame") | ast.Subscript(record, ast.Constant(0)) if _is_own_record(record, scope):
            return True
    return _is_own_record(value, scope)


def _is_own_record(value: ast.expr, scope: Scope) -> bool:
    match value:
        case ast.Subscript(stack, ast.Constant(0)):
            return _is_own_stack(stack, scope)
    return False


def _is_own_stack(value: ast.expr, scope: Scope) -> bool:
    match value:
        case ast.Subscript(stack, ast.Slice(None | ast.Constant(0), _, None)):
            return _is_own_stack(stack, scope)
        case ast.Call(function, [frame, *_]) if scope.refers_to(function, "inspect.getouterframes"):
            return _is_own_frame(frame, scope)
        case ast.Call(function):
            return scope.refers_to(function, "inspect.stack")
    return False


RULE = Rule("LG001", "own-frame", "A frame is bound to its own local", find)
