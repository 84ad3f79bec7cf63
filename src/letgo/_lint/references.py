"""Whether an expression makes a strong reference to an object, through a bound method or a closure."""

import ast

from letgo._lint.classes import Class, receiver
from letgo._lint.scopes import Scope
from letgo._lint.syntax import Function, arguments, carried, defaults, dotted, walk

_KEEP_ARGUMENTS = (
    "functools.partial",
    "functools.lru_cache",
    "functools.cache",
    "types.MethodType",
    "torch.compile",
    "dict",
)
_DEPTH = 4


def class_of(name: str, scope: Scope) -> Class | None:
    """The class of a variable, if it is a method's `self`."""
    owner = scope.owner(name)
    return Class(owner.parent) if owner and owner.parent and receiver(owner) == name else None


def reference_to(name: str, value: ast.expr, scope: Scope, depth: int = _DEPTH) -> str:
    """How the value holds the object in the variable `name`, as words for a message; "" if it is not seen to."""
    found = (_reference(name, part, scope, depth - 1) for part in carried(value)) if depth else ()
    return next(filter(None, found), "")


def _reference(name: str, value: ast.expr, scope: Scope, depth: int) -> str:
    match value:
        case ast.Name(variable) if variable == name:
            return f"`{name}`"
        case ast.Attribute(ast.Name(variable), method) if variable == name:
            kind = class_of(name, scope)
            return f"the bound method `{name}.{method}`" if kind and kind.binds(method) else ""
        case ast.Lambda():
            inside = set(walk(value.body))
            if any(use in inside for use in scope.uses.get(name, ())) or name in map(dotted, defaults(value)):
                return f"a lambda that uses `{name}`"
        case ast.Name(variable) if len(nodes := scope.bindings.get(variable, [])) == 1:
            if isinstance(node := nodes[0], Function):
                uses = name in scope.inner[node].free or name in map(dotted, defaults(node))
                return f"`{variable}`, a closure over `{name}`" if uses else ""
            given = scope.values(variable)[0]
            return reference_to(name, given, scope, depth) if given else ""
        case ast.Call(function) if scope.refers_to(getattr(function, "func", function), *_KEEP_ARGUMENTS):
            found = next(filter(None, (reference_to(name, given, scope, depth) for given in arguments(value))), "")
            return f"`{name}` through `{dotted(function)}`" if found == f"`{name}`" else found
    return ""
