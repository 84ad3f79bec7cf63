"""Gives CUPTI up just before a profiler asks for it. One that is refused has no CUDA events for good."""

import copy
import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Module: the profiler's name, and the functions that subscribe.
ENTRIES = {
    "torch.autograd.profiler": ("torch.profiler", ("_prepare_profiler",)),
    "jax._src.profiler": ("jax.profiler", ("start_trace", "start_server")),
    "jax.profiler": ("jax.profiler", ("start_trace", "start_server")),
}


class ProfilerWatch:
    """Wraps the entries of modules that are imported, and as an import hook those that come later."""

    def __init__(self, step_aside: Callable[[str], None]) -> None:
        self._step_aside = step_aside

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in ENTRIES:
            if name in sys.modules:
                self._wrap_module(name, sys.modules[name])

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in ENTRIES:
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None or not hasattr(spec.loader, "__dict__") or isinstance(spec.loader, type):
            return spec
        original = spec.loader

        def exec_module(module: ModuleType) -> None:
            spec.loader = module.__loader__ = original
            original.exec_module(module)
            self._wrap_module(name, module)

        spec.loader = copy.copy(original)  # a loader may serve other modules too
        vars(spec.loader)["exec_module"] = exec_module
        return spec

    def _wrap_module(self, name: str, module: ModuleType) -> None:
        profiler, functions = ENTRIES[name]
        for function in functions:
            if callable(vars(module).get(function)):
                setattr(module, function, self._wrapped(vars(module)[function], profiler))

    def _wrapped(self, function: Callable[..., Any], profiler: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self._step_aside(profiler)
            return function(*args, **kwargs)

        return wrapper
