"""Works out a simple expression, such as `self.capacity`, without running or keeping anything of the program's."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, NoneType

from letgo._capture import _heap
from letgo._tracing.probes import Pointer, running_frame
from letgo._tracing.syntax import called, name_of
from letgo._tracing.uses.mentions import FUNCTIONS, Place, binds, variable

_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
}
_MAX_DEPTH = 8
_MRO, _DICT = vars(type)["__mro__"], vars(type)["__dict__"]  # a metaclass cannot intercept these

Value = float | Pointer | None  # None where it cannot be read


class Values:
    def __init__(self, holder: Pointer | None, running: Sequence[CodeType], globals_: Mapping[str, Pointer]) -> None:
        """`holder` stands for `self`, and `globals_` has each file's."""
        self._holder, self._running, self._globals = holder, running, globals_

    def number(self, place: Place, depth: int = 0) -> float | None:
        value = self._value(place, depth)
        return None if isinstance(value, Pointer) else value

    def is_unset(self, place: Place) -> bool:
        value = self._value(place, 0)
        return isinstance(value, Pointer) and value.kind is NoneType

    def _value(self, place: Place, depth: int) -> Value:
        node = place.node

        def value_of(part: ast.AST) -> Value:
            return self._value(Place(place.file, part), depth + 1)

        if depth > _MAX_DEPTH:
            return None
        if isinstance(node, ast.Constant):
            return _plain(node.value)
        if isinstance(node, ast.Name):
            is_own = node.id in ("self", "cls", *(class_names(self._holder)[:1] if self._holder else ()))
            return self._holder if is_own else self._variable(place, node.id, depth)
        if isinstance(node, ast.Attribute):
            return _member(value_of(node.value), node.attr)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            return _member(value_of(node.value), str(node.slice.value))
        if isinstance(node, ast.Call) and called(node) in ("int", "float") and node.args:
            return value_of(node.args[0])
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            left, right = value_of(node.left), value_of(node.right)
            if isinstance(left, int | float) and isinstance(right, int | float) and right:
                return _OPERATORS[type(node.op)](left, right)
        return None

    def _variable(self, place: Place, name: str, depth: int) -> Value:
        file = place.file
        scopes = (node for node in place.ancestors() if isinstance(node, FUNCTIONS) and binds(node, name))
        if function := next(scopes, None):
            codes = (code for code in self._running if (code.co_filename, code.co_name) == (file.name, function.name))
            home = next((running_frame(file.name, code.co_qualname) for code in codes), None)
        else:
            home = self._globals.get(file.name)
        if home:
            return _member(home, name)
        stores = [each.parent.node for each in variable(file, function or file.tree, name) if each.is_store]
        if len(stores) == 1 and isinstance(stores[0], ast.Assign) and name_of(stores[0].targets[0]) == name:
            return self._value(Place(file, stores[0].value), depth + 1)
        return None


def class_names(subject: Pointer) -> list[str]:
    """Empty for a class, whose own name a pointer does not give."""
    kinds = () if issubclass(subject.kind, type) else _MRO.__get__(subject.kind)
    return [vars(type)["__name__"].__get__(kind) for kind in kinds]


def _plain(value: object) -> Value:
    return value if type(value) is int or type(value) is float else Pointer(*_heap.pointer(value))


def _member(subject: Value, name: str) -> Value:
    own = subject.named(name) if isinstance(subject, Pointer) else None
    if own is None or not isinstance(subject, Pointer):
        return None
    if own.kind is not NoneType:
        return subject.number(name, own.kind) if own.kind is int or own.kind is float else own
    tables = [_DICT.__get__(kind) for kind in _MRO.__get__(subject.kind)]
    if shared := next((table for table in tables if name in table), None):
        return _plain(shared[name])
    # A configuration object that works like a mapping keeps its values out of sight.
    is_opaque = subject.kind is not dict and any("__getitem__" in table for table in tables)
    return None if is_opaque else own
