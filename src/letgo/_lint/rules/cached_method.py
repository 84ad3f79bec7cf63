"""`lru_cache` or `cache` on a method."""

import ast
import re
from collections.abc import Iterator

from letgo._lint.classes import Class, decorators, receiver
from letgo._lint.diagnostics import Hit, Rule
from letgo._lint.payloads import is_callers_data, is_named_like_tensor
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import Function, arguments, dotted, last_name
from letgo._lint.values import is_plain, names_tensor

# Their instances live as long as the program anyway.
_PERMANENT = ("Enum", "Flag", "type", "Meta")
_NETWORK = re.compile(r"nn\.Module$|PreTrained(?!Tokenizer|Config)")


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
            if _may_keep_tensors(method, Class(method.parent)):
                yield Hit(
                    decorator,
                    f"the cache of `{method.name}` belongs to the class and has `{this}` in its keys, so it keeps "
                    "instances alive; use functools.cached_property, or a cache on the instance",
                )


def _may_keep_tensors(method: Scope, kind: Class) -> bool:
    """Whether the instances, or the method's other arguments and results, may hold tensors."""
    if any(base.endswith(_PERMANENT) for base in kind.foreign_bases):
        return False
    headers = (keyword.value for member in kind.lineage for keyword in getattr(member.node, "keywords", ()))
    labels = [*kind.foreign_bases, *map(dotted, headers), *decorators(kind.scope)]
    if any("singleton" in label.lower() for label in labels):
        return False
    if kind.holds_tensors() or any(_NETWORK.search(base) for base in kind.foreign_bases):
        return True
    if any(
        names_tensor(node.annotation)
        for nodes in method.bindings.values()
        for node in nodes
        if isinstance(node, ast.arg)
    ):
        return True
    if any(is_named_like_tensor(name) and not is_plain(value, scope) for name, value, scope in kind.stores):
        return True
    reads = {node.attr for node in method.parents if isinstance(node, ast.Attribute)}
    reads -= {last_name(call.func) for call in method.calls}
    if not kind.foreign_bases and any(
        name in reads and is_callers_data(value, scope) for name, value, scope in kind.stores
    ):
        return True
    # A mixin shows nothing of what its instances hold.
    members = [statement for statement in kind.scope.statements if not isinstance(statement, Function | ast.Expr)]
    return not (kind.stores or members or kind.foreign_bases or kind.lineage[1:])


RULE = Rule("LG006", "cached-method", "lru_cache on a method keeps its instances alive", find)
