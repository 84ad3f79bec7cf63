"""`lru_cache` or `cache` on a method."""

import ast
from collections.abc import Iterator

from letgo._lint.classes import Class, receiver
from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.scopes import Module
from letgo._lint.syntax import arguments
from letgo._lint.values import is_plain, names_plain

# Their instances live as long as the program anyway.
_PERMANENT = ("Enum", "Flag", "type", "Meta")
_EMPTY_BASES = ("object", "abc.ABC", "typing.NamedTuple", "typing.Generic", "typing.Protocol")


def find(module: Module) -> Iterator[Hit]:
    for method in module.functions:
        for decorator in getattr(method.node, "decorator_list", ()):
            function = decorator.func if isinstance(decorator, ast.Call) else decorator
            if not method.parent or not method.parent.refers_to(function, "functools.lru_cache", "functools.cache"):
                continue
            size = arguments(decorator)[:1] if isinstance(decorator, ast.Call) else []
            disabled = any(isinstance(given, ast.Constant) and given.value == 0 for given in size)
            if disabled or not (this := receiver(method)) or f".{method.name}.cache_clear" in module.text:
                continue
            if not _is_harmless(Class(method.parent)):
                yield Hit(
                    decorator,
                    f"the cache of `{method.name}` belongs to the class and has `{this}` in its keys, so it keeps "
                    "instances alive; use functools.cached_property, or a cache on the instance",
                )


def _is_harmless(kind: Class) -> bool:
    """Whether the instances are permanent, or are seen to hold nothing but numbers and text."""
    if any(base.endswith(_PERMANENT) for base in kind.foreign_bases):
        return True
    if not set(kind.foreign_bases) <= set(_EMPTY_BASES):
        return False
    fields = [node for scope in kind.lineage for node in scope.statements if isinstance(node, ast.AnnAssign)]
    plain = [names_plain(node.annotation) for node in fields]
    plain += [is_plain(value, method) for _, value, method in kind.stores]
    return bool(plain) and all(plain)


RULE = Rule("LG006", "cached-method", "lru_cache on a method keeps its instances alive", find)
