"""Gives CUPTI up just before a profiler asks for it. One that is refused has no CUDA events for good."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from letgo._capture.imports import when_imported

# Module: the profiler's name, and the functions that lead to CUPTI. A module with none is imported only to use it.
ENTRIES = {
    "torch.autograd.profiler": ("torch.profiler", ("_prepare_profiler",)),
    "torch.profiler._cupti_monitor": ("torch.profiler", ("_find_cupti_library",)),
    "cupti.cupti": ("cupti-python", ()),
    "triton.profiler.profile": ("Triton's Proton", ("start",)),
    "triton.profiler": ("Triton's Proton", ("start",)),
    "jax._src.profiler": ("jax.profiler", ("start_trace", "start_server")),
    "jax.profiler": ("jax.profiler", ("start_trace", "start_server")),
}


class ProfilerWatch:
    """Wraps the entries of modules that are imported, now or later."""

    def __init__(self, step_aside: Callable[[str], None]) -> None:
        self._step_aside = step_aside

    def install(self) -> None:
        for name in ENTRIES:
            when_imported(name, functools.partial(self._wrap_module, name))

    def _wrap_module(self, name: str, module: ModuleType) -> None:
        profiler, functions = ENTRIES[name]
        if not functions:
            self._step_aside(profiler)
        for function in functions:
            if callable(vars(module).get(function)):
                setattr(module, function, self._wrapped(vars(module)[function], profiler))

    def _wrapped(self, function: Callable[..., Any], profiler: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self._step_aside(profiler)
            return function(*args, **kwargs)

        return wrapper
