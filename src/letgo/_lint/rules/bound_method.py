"""A bound method stored on its own object, where that object holds tensors."""

import ast
import re
from collections.abc import Iterator

from letgo._lint.classes import Class, receiver
from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.references import reference_to
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import additions, assignments, carried, dotted, names_in
from letgo._lint.values import has_tensor


def find(module: Module) -> Iterator[Hit]:
    for method in module.functions:
        if not (this := receiver(method)) or not method.parent:
            continue
        for statement in method.statements:
            for place, value in (*assignments(statement), *additions(statement)):
                if not isinstance(place, ast.Attribute) or dotted(place.value) != this:
                    continue
                if not _may_be_callable(value, this, method):
                    continue
                kind = Class(method.parent)
                what = reference_to(this, value, method) or _looked_up(place.attr, value, kind, this)
                if (
                    what
                    and what != f"`{this}`"
                    and not _is_temporary(place.attr, method, kind)
                    and kind.holds_tensors()
                ):
                    yield Hit(
                        statement,
                        f"`{this}.{place.attr}` holds {what}, a cycle that keeps the object's tensors alive after "
                        "its last use; look the method up when it is called, or store a weakref.WeakMethod",
                    )


def _may_be_callable(value: ast.expr, this: str, method: Scope) -> bool:
    """A quick test that spares most assignments the analysis."""
    closures = {inner.name for inner in method.inner.values()}
    return any(this in names_in(part) or dotted(part) in closures for part in carried(value))


def _looked_up(attribute: str, value: ast.expr, kind: Class, this: str) -> str:
    """`getattr(self, name)` is a method if the result is called, and the class has nothing else to call."""
    match value:
        case ast.Call(ast.Name("getattr"), [ast.Name(owner), name]) if owner == this:
            if isinstance(name, ast.Constant):
                return f"the bound method `{this}.{name.value!s}`" if kind.binds(str(name.value)) else ""
            called = re.search(rf"\.{re.escape(attribute)}\(", kind.scope.module.text)
            made = any(
                isinstance(other, ast.Call) and other is not value and not has_tensor(other, scope)
                for _, other, scope in kind.stores
            )
            methods = any(kind.binds(f.name) and not f.name.startswith("__") for f in kind.functions)
            if called and methods and not made and not kind.foreign_bases:
                return "a bound method"
    return ""


def _is_temporary(attribute: str, method: Scope, kind: Class) -> bool:
    """Whether the class drops the attribute, or the method's finally block puts something else in it."""
    finals = [inner for node in method.statements for inner in getattr(node, "finalbody", ())]
    restored = (dotted(target) for inner in finals for target, _ in assignments(inner))
    return kind.clears(attribute) or f"{receiver(method)}.{attribute}" in restored


RULE = Rule("LG005", "bound-method-on-self", "A bound method is stored on its own tensor-holding object", find)
