"""A finalizer that holds the object it waits for."""

import ast
from collections.abc import Iterator

from letgo._lint.classes import Class
from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.references import class_of, reference_to
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import arguments, dotted


def find(module: Module) -> Iterator[Hit]:
    for scope in module.mentioning("finalize") if "weakref" in module.text else ():
        for call in scope.calls:
            if len(call.args) < 2 or not scope.refers_to(call.func, "weakref.finalize"):
                continue
            if not (name := dotted(call.args[0])):
                continue
            found = (_holds(name, given, scope) for given in arguments(call)[1:])
            if what := _method_of(name, call.args[1], scope) or next(filter(None, found), ""):
                yield Hit(
                    call,
                    f"the finalizer of `{name}` holds {what}, so the object never dies; "
                    "pass a plain function, and only the parts that it needs",
                )


def _holds(name: str, value: ast.expr, scope: Scope) -> str:
    if dotted(value) == name:
        return "the object itself"
    owner = scope.owner(name)
    if not (owner and owner.is_function) and not isinstance(value, ast.Call | ast.Tuple | ast.List):
        return ""  # a function looks a global up when it runs, and does not hold it
    return reference_to(name, value, scope)


def _method_of(name: str, callback: ast.expr, scope: Scope) -> str:
    """A callback read from the object is taken for a bound method, unless the file shows that it is not one."""
    if not isinstance(callback, ast.Attribute) or dotted(callback.value) != name:
        return ""
    method = callback.attr
    own = class_of(name, scope)
    for kind in [own] if own else map(Class, scope.module.classes):
        defined = any(method in member.bindings for member in kind.lineage)
        if (defined and not kind.binds(method)) or any(stored == method for stored, _, _ in kind.stores):
            return ""
    return f"the bound method `{name}.{method}`"


RULE = Rule("LG007", "finalizer-holds-object", "A finalizer holds the object that it waits for", find)
