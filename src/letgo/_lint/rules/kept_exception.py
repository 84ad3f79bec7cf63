"""An exception kept in a local of the frame that caught it."""

import ast
from collections.abc import Iterator

from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.fixes import plan_release
from letgo._lint.flow import NOTHING, Held, Trail
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import additions, assignments, carried, dotted, is_new_container, is_none, walk


class _ExceptionTrail(Trail):
    def after(self, statement: ast.stmt, held: Held) -> Held:
        return NOTHING if _stripped(statement) & held else super().after(statement, held)


def find(module: Module) -> Iterator[Hit]:
    for scope in module.functions:
        for statement in scope.statements:
            for handler in getattr(statement, "handlers", ()):
                yield from _check(handler, scope)


def _check(handler: ast.ExceptHandler, scope: Scope) -> Iterator[Hit]:
    statements = [node for node in walk(*handler.body) if isinstance(node, ast.stmt)]
    if any(handler.name in _stripped(node) for node in statements):
        return
    for statement in statements:
        names = dict.fromkeys(name for name in _keepers(statement, handler.name, scope) if name != handler.name)
        kept = {name: exits for name in names if (exits := _ExceptionTrail(scope, statement, {name}).exits())}
        if kept:
            name = list(kept)[-1]
            yield Hit(
                statement,
                f"`{name}` keeps an exception whose traceback holds this frame, a cycle that keeps the locals "
                f"of every caller alive; keep only the message, or `del {', '.join(kept)}` in a finally block",
                plan_release(name, scope, kept[name]) if len(kept) == 1 else None,
            )


def _keepers(statement: ast.stmt, caught: str | None, scope: Scope) -> Iterator[str]:
    """The locals that the statement leaves with the exception or its traceback."""
    for target, value in assignments(statement):
        if isinstance(target, ast.Tuple) and len(target.elts) == 3 and _is_exc_info(value, scope):
            names = [dotted(part) for part in target.elts[1:]]
        else:
            names = [dotted(target)] if _has_traceback(value, caught, scope) else []
        yield from (name for name in names if name in scope.bindings)
    for box, item in additions(statement):
        if _has_traceback(item, caught, scope) and any(map(is_new_container, scope.values(dotted(box)))):
            yield dotted(box)


def _is_exc_info(value: ast.expr, scope: Scope) -> bool:
    return isinstance(value, ast.Call) and scope.refers_to(value.func, "sys.exc_info")


def _has_traceback(value: ast.expr, caught: str | None, scope: Scope) -> bool:
    for part in carried(value):
        match part:
            case ast.Name(name) | ast.Attribute(ast.Name(name), "__traceback__") if name == caught:
                return True
            case ast.Subscript(info, index) if _is_exc_info(info, scope) and ast.unparse(index) not in ("0", ":1"):
                return True
            case ast.Call(function) if scope.refers_to(function, "sys.exc_info", "sys.exception"):
                return True
    return False


def _stripped(statement: ast.stmt) -> set[str]:
    """The exceptions that the statement parts from their tracebacks."""
    found = {
        dotted(target.value)
        for target, value in assignments(statement)
        if isinstance(target, ast.Attribute) and target.attr == "__traceback__" and is_none(value)
    }
    match getattr(statement, "value", None):
        case ast.Call(ast.Attribute(error, "with_traceback"), [ast.Constant(None)]):
            found.add(dotted(error))
    return found


RULE = Rule("LG002", "kept-exception", "An exception is kept in a local of the frame that caught it", find)
