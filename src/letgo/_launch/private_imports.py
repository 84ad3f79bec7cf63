"""Imports letgo, and the standard library that it uses, into a module table that the program does not see.

The program's sys.modules then stays as it would be without letgo, so its own queue.py or token.py is found. And what it
patches, as mock, freezegun, pyfakefs and gevent do, is its own copy: that neither hears from letgo nor answers it.

sitecustomize runs this file before anything else of letgo's, as does `attach` in a program that is under way. It
imports only what every Python has loaded at its start.
"""

import _imp
import _thread
import builtins
import os
import sys
from _frozen_importlib import BuiltinImporter, ModuleSpec, module_from_spec
from _frozen_importlib_external import (  # type: ignore[attr-defined]
    ExtensionFileLoader,
    FileFinder,
    PathFinder,
    _get_supported_file_loaders,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any
else:
    ModuleType = type(sys)

MARKS = "letgo._session.marks"  # the one module that both sides use

# Built-in modules that the program must find loaded: letgo recognises their types, or reads their state.
_COMMON = ("_collections", "_functools", "atexit")
# Running these a second time would split or reset what the process shares. If loaded, their names are copied.
_RUN_ONCE = ("_frozen_importlib", "_frozen_importlib_external", "_collections_abc", "abc", "codecs", "io", "ctypes")
# These tie themselves for good to the first `numbers` and `copyreg` that they meet. Both have a twin in Python.
_REFUSED = ("_decimal", "_pickle")
# A program that is under way may have patched these, as gevent does. They can be made again from their C.
_MADE_ANEW = ("_thread", "time", "posix")
_BRIEF_TURN_SECONDS = 2e-4


def standard_path() -> list[str]:
    """The folders of the standard library."""
    return [os.path.dirname(os.__file__), *(entry for entry in sys.path if os.path.basename(entry) == "lib-dynload")]


def start_watching(package: str) -> None:
    """Start the watcher from the letgo in this folder."""
    sys.meta_path.insert(0, public := _PublicFinder(package))
    importer = _Importer(package)
    try:
        public.marks = importer.load(MARKS)
        mode = "peak" if os.environ.get("LETGO_PEAK") else "lifetime"
        importer.load_exclusively(f"letgo._launch.{mode}").watch_as_inherited()
        if os.environ.get("LETGO_TRIAL"):
            importer.load_exclusively("letgo._launch.witness").watch_as_inherited()
    finally:
        importer.end_loans()


def load_beside_program(package: str, name: str) -> "Any":
    """Load a module of the letgo in this folder, while the program's threads run."""
    # Each of a thousand file operations gives up the GIL, and would wait 5 ms to get it back from a busy thread.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _BRIEF_TURN_SECONDS))
    brief = sys.getswitchinterval()
    _imp.acquire_lock()  # a fork, or a first import, waits for it
    try:
        return _LateImporter(package).load_exclusively(name)
    finally:
        _imp.release_lock()
        if sys.getswitchinterval() == brief:
            sys.setswitchinterval(usual + 1e-9)  # it is cut down to whole microseconds


class _PublicFinder:
    """Gives the program's `import letgo` an ordinary copy of the same version, even where letgo is not installed."""

    def __init__(self, package: str) -> None:
        self._parent = os.path.dirname(package)
        self.marks: ModuleType | None = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == MARKS and self.marks:
            return ModuleSpec(name, self, origin=self.marks.__file__)  # type: ignore[arg-type]
        return PathFinder.find_spec(name, [self._parent]) if name == "letgo" else None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self.marks

    def exec_module(self, module: ModuleType) -> None:
        """It has been run."""


class _Importer:
    def __init__(self, package: str) -> None:
        self._paths = {"letgo": [os.path.dirname(package)], "": standard_path()}
        self._lock, self._import_public = _thread.RLock(), builtins.__import__
        self._loans: dict[str, ModuleType | None] | None = {}  # what each displaced in sys.modules
        private_builtins = _copy_of(builtins)
        self._builtins = vars(private_builtins)
        self._builtins["__import__"] = self._import
        # C code imports through its caller's globals, and an extension that is being loaded is called from here.
        globals()["__builtins__"] = self._builtins

        # The standard library looks for itself in sys.modules. letgo's modules get the real `sys`.
        private_sys = ModuleType("sys")
        self._modules = {"builtins": private_builtins, "sys": private_sys}
        vars(private_sys).update(modules=self._modules, warnoptions=[], __getattr__=lambda name: getattr(sys, name))

        self._take_over()
        if MARKS in sys.modules:
            self._modules[MARKS] = sys.modules[MARKS]
        # Up to 3.12, a second `threading` would take over the lock by which the program's joins the main thread.
        vars(self._modules["_thread"])["_set_sentinel"] = _thread.allocate_lock
        vars(self.load("os"))["environ"] = os.environ

    def _take_over(self) -> None:
        for name in _COMMON:
            self._import_public(name)
        self._copy(*sys.builtin_module_names, *_RUN_ONCE)  # what is loaded now is not yet patched

    def _copy(self, *names: str) -> None:
        for name in names:
            if name in sys.modules and name not in (*self._modules, *_REFUSED):
                self._modules[name] = _copy_of(sys.modules[name])

    def load(self, name: str) -> "Any":
        with self._lock:
            parent, _, child = name.rpartition(".")
            package = self.load(parent) if parent else None
            if name not in self._modules:
                self._execute(self._find(name, package), package)
            if package is not None:
                vars(package).setdefault(child, self._modules[name])
            return self._modules[name]

    def load_exclusively(self, name: str) -> "Any":
        """Answer every import meanwhile: C code that is called from a shared module, such as abc, imports too."""
        vars(builtins)["__import__"] = answer = self._answer_all()
        try:
            self.load("re").sub("", r"\g<0>", "")  # _sre ties itself to the `re` that it finds at its first template
            return self.load(name)
        finally:
            self._after_load()
            if builtins.__import__ is answer:
                vars(builtins)["__import__"] = self._import_public

    def _answer_all(self) -> "Any":
        return self._import

    def _after_load(self) -> None:
        """At start-up, the loans go on while the watcher starts."""

    def end_loans(self) -> None:
        loans, self._loans = self._loans or {}, None
        for name, displaced in loans.items():
            if displaced is None:
                sys.modules.pop(name, None)
            else:
                sys.modules[name] = displaced

    def _import(
        self, name: str, globals: "Any" = None, locals: object = None, fromlist: "Sequence[str]" = (), level: int = 0
    ) -> "Any":
        if type(fromlist) is list:  # as PyImport_Import passes it
            return self._import_for_c(name)
        if level:
            name = ".".join(filter(None, (globals["__package__"].rsplit(".", level - 1)[0], name)))
        top = name.partition(".")[0]
        if globals and globals.get("__name__", "").partition(".")[0] == "letgo":
            if name == "sys":
                return sys
            if top != "letgo" and top not in sys.stdlib_module_names:
                return self._import_public(name, None, None, fromlist)
        module = self.load(name)
        for child in fromlist if fromlist and hasattr(module, "__path__") else ():
            if child != "*" and child not in vars(module):
                try:
                    self.load(f"{name}.{child}")
                except ModuleNotFoundError as error:
                    if error.name != f"{name}.{child}":
                        raise
        return module if fromlist else self._modules[top]

    def _import_for_c(self, name: str) -> object:
        """C code takes the module from the real sys.modules afterwards.

        During start-up it is lent the private one. Later the caller is a library of the program's, such as NumPy.
        """
        if self._loans is None:
            return self._import_public(name)
        module = self.load(name)
        self._loans.setdefault(name, sys.modules.get(name))
        sys.modules[name] = module
        return module

    def _find(self, name: str, package: ModuleType | None) -> ModuleSpec:
        path = self._paths.get(name, self._paths[""]) if package is None else getattr(package, "__path__", [])
        spec = None if name in _REFUSED else BuiltinImporter.find_spec(name) or self._find_file(name, path)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec

    def _find_file(self, name: str, path: "Sequence[str]") -> ModuleSpec | None:
        return PathFinder.find_spec(name, path)

    def _execute(self, spec: ModuleSpec, package: ModuleType | None) -> None:
        loader: Any = spec.loader
        name, child = spec.name, spec.name.rpartition(".")[2]
        if loader is BuiltinImporter or type(loader) is ExtensionFileLoader:
            self._modules[name] = _load_native(spec)
            return
        module = self._modules[name] = module_from_spec(spec)
        vars(module)["__builtins__"] = self._builtins
        siblings = {} if package is None else vars(package)
        siblings[child] = module  # a circular `from . import child` would otherwise look in the real sys.modules
        try:
            exec(loader.get_code(name), vars(module))
        except BaseException:
            del self._modules[name], siblings[child]
            raise
        if siblings[child] is module:
            siblings[child] = self._modules[name]  # it may have put another module in its place


class _LateImporter(_Importer):
    """For a program that is under way. Its threads must never be given a private module."""

    def __init__(self, package: str) -> None:
        self._thread = _get_ident()
        self._finders: dict[str, FileFinder] = {}
        super().__init__(package)

    def _take_over(self) -> None:
        for name in _MADE_ANEW:
            module = self._modules[name] = _imp.create_builtin(ModuleSpec(name, None))
            _imp.exec_builtin(module)
        self._copy(*sys.builtin_module_names, *_RUN_ONCE, "typing")  # C code calls the `typing` that the program has
        self._builtins["open"] = vars(self._modules["_io"])["open"]

    def load_exclusively(self, name: str) -> "Any":
        private_os = vars(self.load("os"))
        # `random` and `threading` would leave fork hooks behind, for the sake of copies that no child uses.
        register, private_os["register_at_fork"] = private_os["register_at_fork"], lambda **hooks: None
        try:
            return super().load_exclusively(name)
        finally:
            private_os["register_at_fork"] = register

    def _after_load(self) -> None:
        self.end_loans()

    def _answer_all(self) -> "Any":
        def answer(name: str, *arguments: "Any", **keywords: "Any") -> "Any":
            if _get_ident() == self._thread:
                return self._import(name, *arguments, **keywords)
            if name in (self._loans or ()):
                _imp.acquire_lock()  # the loan has ended once this is free
                _imp.release_lock()
            return self._import_public(name, *arguments, **keywords)

        return answer

    def _import_for_c(self, name: str) -> object:
        if self._loans is not None and name not in self._loans and name in sys.modules:
            return sys.modules[name]
        return super()._import_for_c(name)

    def _find_file(self, name: str, path: "Sequence[str]") -> ModuleSpec | None:
        """PathFinder would call the program's path hooks, and fill its cache."""
        for folder in path:
            if folder not in self._finders:
                self._finders[folder] = FileFinder(folder, *_get_supported_file_loaders())
            if spec := self._finders[folder].find_spec(name):
                return spec
        return None


def _get_ident() -> int:
    """gevent replaces the module's function with one that tells greenlets apart."""
    return int(_thread.get_native_id())


def _load_native(spec: ModuleSpec) -> ModuleType:
    public = sys.modules.get(spec.name)
    if public is not None and getattr(public.__spec__, "origin", None) == spec.origin:
        return _copy_of(public)
    is_built_in = spec.origin == "built-in"
    sys.modules.pop(spec.name, None)
    try:
        module = _imp.create_builtin(spec) if is_built_in else _imp.create_dynamic(spec)
        (_imp.exec_builtin if is_built_in else _imp.exec_dynamic)(module)
    finally:
        sys.modules.pop(spec.name, None)  # a module with single-phase initialisation enters itself
        if public is not None:
            sys.modules[spec.name] = public
    return module


def _copy_of(module: ModuleType) -> ModuleType:
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module))
    return copy
