"""Calls back once the program has imported a module."""

import copy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from letgo._capture.handlers import is_the_programs
from letgo._capture.stacks import is_running

Callback = Callable[[Any], object]


class _ImportWatch:
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callback]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.callbacks:
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        specs = (finder.find_spec(name, path, target) for finder in finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None or not hasattr(spec.loader, "__dict__") or isinstance(spec.loader, type):
            return spec
        original = spec.loader

        def exec_module(module: ModuleType) -> None:
            spec.loader = module.__loader__ = original
            original.exec_module(module)
            for callback in self.callbacks.pop(name, ()):
                _call(callback, name, module)

        spec.loader = copy.copy(original)  # a loader may serve other modules too
        vars(spec.loader)["exec_module"] = exec_module
        return spec


_watch = _ImportWatch()


def when_imported(name: str, callback: Callback) -> Callable[[], None]:
    """At once, if it already is. A callback's failure costs a warning, not the import. Returns what cancels it."""
    if name in sys.modules:
        _call(callback, name, sys.modules[name])
    else:
        _watch.callbacks.setdefault(name, []).append(callback)
        if _watch not in sys.meta_path:
            sys.meta_path.insert(0, _watch)
    return lambda: _cancel(name, callback)


def is_finding_module() -> bool:
    return is_running("_frozen_importlib", function="_find_spec")


def _cancel(name: str, callback: Callback) -> None:
    if others := [other for other in _watch.callbacks.pop(name, ()) if other is not callback]:
        _watch.callbacks[name] = others
    # A thread that is going through the finders would skip one if the list got shorter.
    if not _watch.callbacks and _watch in sys.meta_path and not is_finding_module():
        sys.meta_path.remove(_watch)


def _call(callback: Callback, name: str, module: ModuleType) -> None:
    try:
        callback(module)
    except Exception as error:
        if is_the_programs(error):
            raise
        if sys.stderr:
            print(f"letgo: cannot attach to this version of {name}: {error!r}", file=sys.stderr)
