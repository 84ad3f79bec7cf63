"""Says what an object is, without running any of its class's or metaclass's code."""

import sys
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from itertools import compress, repeat
from operator import attrgetter, is_
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from letgo._model.graph import Label

_ROOTS = {"thread": "thread state", "atexit": "atexit", "signal": "signal handlers"}
_name, _qualname, _module, _namespace, _mro = (
    type.__dict__[name].__get__ for name in ("__name__", "__qualname__", "__module__", "__dict__", "__mro__")
)
_globals = vars(ModuleType)["__dict__"].__get__


def type_name(kind: type) -> str:
    return str.__str__(_name(kind)).rpartition(".")[2]


def lineage(kind: type) -> tuple[type, ...]:
    return tuple(_mro(kind) or ())


def class_namespace(kind: type) -> dict[str, Any]:
    """Without the keys that are not plain strings, since hashing or comparing those would run their code."""
    return {name: member for name, member in list((_namespace(kind) or {}).items()) if type(name) is str}


def is_subclass(kind: type, bases: Iterable[type]) -> bool:
    """Unlike issubclass, this does not ask an abstract base class, which would hash the class."""
    return any(type.__subclasscheck__(base, kind) for base in bases)


def loaded(name: str) -> dict[str, Any]:
    """The globals of a module that is imported; empty otherwise. A lazy module stays asleep."""
    module = sys.modules.get(name)
    return _globals(module) or {} if issubclass(type(module), ModuleType) else {}


def module_file(name: str) -> str:
    file = loaded(name).get("__file__")
    if file is None and type(loader := loaded(name).get("__loader__")) is SourceFileLoader:
        file = loader.path  # by exit, __main__ has lost its __file__
    return file if type(file) is str else ""


def _functions_of(kind: type) -> list[FunctionType]:
    """Picked out by C alone, so that no other thread runs while the class's data is in hand."""
    members = (_namespace(kind) or {}).values()
    return list(compress(members, map(is_, map(type, members), repeat(FunctionType))))


def class_label(kind: type) -> Label:
    try:
        module = _module(kind)
    except AttributeError:
        module = ""
    module = module if type(module) is str else ""
    qualname = str.__str__(_qualname(kind))
    # A method knows its file even in a notebook, where the module has none.
    for code in map(attrgetter("__code__"), _functions_of(kind)):
        if str.startswith(code.co_qualname, f"{qualname}."):
            return Label("object", type_name(kind), qualname, _place(code)[1], code.co_firstlineno, module)
    return Label("object", type_name(kind), qualname, module_file(module), 0, module)


class Labeller:
    """Labels the vertices of one walk. Types are keyed by id, since hashing one runs its metaclass."""

    def __init__(self) -> None:
        self._classes: dict[int, Label] = {}

    def of_class(self, kind: type) -> Label:
        label = self._classes.get(id(kind))
        if label is None:
            label = self._classes[id(kind)] = class_label(kind)
        return label

    def label(self, kind: Any, detail: Any, anchor: bool) -> Label:
        if type(kind) is str:
            return _frame_label("running", *detail) if kind == "running" else Label("root", kind, _ROOTS[kind])
        plain, form = self.of_class(kind), type(detail)
        if form is tuple:
            return _frame_label(plain.type, *detail)
        if form is CodeType:
            return Label("function", plain.type, *_place(detail), detail.co_firstlineno)
        if form is str and (kind is MethodType or issubclass(kind, BuiltinFunctionType)):
            return Label("function", plain.type, detail)
        if issubclass(kind, ModuleType):
            name = detail or ""
            return Label("module" if anchor else "object", plain.type, name, module_file(name), 0, name)
        if form is str and not anchor:
            return Label("namespace", plain.type, detail, module_file(detail), 0, detail if loaded(detail) else "")
        if issubclass(kind, type):
            return self.of_class(detail)._replace(role="class", type=plain.type)
        return plain


def _place(code: CodeType) -> tuple[str, str]:
    """Its name and file, as plain strings: compile() accepts a subclass."""
    return str.__str__(code.co_qualname), str.__str__(code.co_filename)


def _frame_label(kind: str, code: CodeType, line: int) -> Label:
    line = line if line > 0 else code.co_firstlineno
    if kind == "running":
        return Label("running", "frame", *_place(code), line)
    return Label("frame", kind, *_place(code), line)
