"""A class as far as one file shows it: its bases, its methods, and what its instances store."""

import ast
from collections.abc import Iterator
from functools import cached_property

from letgo._lint.scopes import Scope
from letgo._lint.syntax import Function, assignments, carried, dotted, is_none, last_name, walk
from letgo._lint.values import has_tensor, is_tensor_method, names_tensor

_UNBOUND = frozenset({"staticmethod", "classmethod"})
# Any other decorator may turn a method into a value, as `property` does.
_TRANSPARENT = frozenset(
    {"abstractmethod", "override", "final", "wraps", "no_grad", "inference_mode", "enable_grad", "autocast"}
    | {"contextmanager", "lru_cache", "cache", "deprecated", "compile", "disable"}
)
_WEIGHTED_BASES = ("PreTrainedModel", "LightningModule", "Optimizer", "Tensor", "Linear", "Embedding", "Sequential")


def decorators(function: Scope) -> set[str]:
    nodes = getattr(function.node, "decorator_list", ())
    return {last_name(node.func if isinstance(node, ast.Call) else node) for node in nodes}


def receiver(function: Scope) -> str:
    """What an instance method calls its instance, or "" for any other function."""
    if not isinstance(function.node, Function) or not function.parent:
        return ""
    if not isinstance(function.parent.node, ast.ClassDef) or decorators(function) & _UNBOUND:
        return ""
    if function.name in ("__new__", "__init_subclass__", "__class_getitem__"):
        return ""
    positional = [*function.node.args.posonlyargs, *function.node.args.args]
    return positional[0].arg if positional else ""


class Class:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.lineage = [scope]
        self.foreign_bases: list[str] = []
        for member in self.lineage:
            for base in getattr(member.node, "bases", ()):
                base = base.value if isinstance(base, ast.Subscript) else base
                if (known := _class_named(dotted(base), member)) is None:
                    self.foreign_bases.append(member.qualified(base))
                elif known not in self.lineage:
                    self.lineage.append(known)
        self.functions = [inner for member in self.lineage for inner in member.inner.values() if inner.is_function]

    def method(self, name: str) -> Scope | None:
        return next((function for function in self.functions if function.name == name), None)

    def binds(self, name: str) -> bool:
        """Whether `instance.name` is surely a bound method."""
        method = self.method(name)
        return method is not None and bool(receiver(method)) and decorators(method) <= _TRANSPARENT

    @cached_property
    def stores(self) -> list[tuple[str, ast.expr, Scope]]:
        """Each `self.name = value`, with its method."""
        return [
            (target.attr, value, function)
            for function in self.functions
            if (this := receiver(function))
            for statement in function.statements
            for target, value in assignments(statement)
            if isinstance(target, ast.Attribute) and dotted(target.value) == this
        ]

    def clears(self, name: str) -> bool:
        """Whether a method that can be called on purpose drops the attribute."""
        return any(
            drops(function, f"{receiver(function)}.{name}")
            for function in self.functions
            if function.name not in ("__init__", "__del__")
        )

    def holds_tensors(self, depth: int = 3) -> bool:
        if any(base.endswith(_WEIGHTED_BASES) for base in self.foreign_bases):
            return True
        if any(has_tensor(value, function) for _, value, function in self.stores) or any(self._signs_of_tensors()):
            return True
        parts = {
            _class_named(dotted(part.func), function)
            for _, value, function in self.stores
            for part in carried(value)
            if isinstance(part, ast.Call)
        }
        return depth > 0 and any(part and Class(part).holds_tensors(depth - 1) for part in parts)

    def _signs_of_tensors(self) -> Iterator[bool]:
        for scope in (*self.lineage, *self.functions):
            for node in scope.statements:
                if isinstance(node, ast.AnnAssign) and (not scope.is_function or "." in dotted(node.target)):
                    yield names_tensor(node.annotation)
        stored = {name for name, _, _ in self.stores}
        for function in self.functions:
            this = receiver(function)
            for call in function.calls if this else ():
                yield dotted(call.func) in (f"{this}.register_buffer", f"{this}.register_parameter")
                if isinstance(call.func, ast.Attribute) and is_tensor_method(call):
                    subject = call.func.value.value if isinstance(call.func.value, ast.Subscript) else call.func.value
                    owner, _, name = dotted(subject).partition(".")
                    yield owner == this and name in stored


def drops(function: Scope, attribute: str) -> bool:
    """Whether the function deletes `owner.name`, or sets it to None."""
    for statement in function.statements:
        if isinstance(statement, ast.Delete) and attribute in map(dotted, walk(*statement.targets)):
            return True
        if any(dotted(target) == attribute and is_none(value) for target, value in assignments(statement)):
            return True
    return False


def _class_named(name: str, seen_from: Scope) -> Scope | None:
    scope = seen_from.parent
    while scope:
        for inner in scope.inner.values():
            if inner.name == name and inner is not seen_from and not inner.is_function:
                return inner
        scope = scope.parent
    return None
