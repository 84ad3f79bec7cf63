"""Gives CUPTI up just before a profiler asks for it. One that is refused has no CUDA events for good."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from letgo._capture.imports import when_imported

_PROTON, _PROTON_FOLDER = "Triton's Proton", "TRITON_CUPTI_LIB_PATH"
# Module: the profiler's name, and the functions that lead to CUPTI. A module with none is imported only to use it.
ENTRIES = {
    "torch.autograd.profiler": ("torch.profiler", ("_prepare_profiler",)),
    "torch.profiler._cupti_monitor": ("torch.profiler", ("_find_cupti_library",)),
    "cupti.cupti": ("cupti-python", ()),
    "triton.profiler.profile": (_PROTON, ("start",)),
    "triton.profiler": (_PROTON, ("start",)),
    "jax._src.profiler": ("jax.profiler", ("start_trace", "start_server")),
    "jax.profiler": ("jax.profiler", ("start_trace", "start_server")),
}


class ProfilerWatch:
    """Wraps the entries of modules that are imported, now or later."""

    def __init__(self, step_aside: Callable[[str], None], cupti: str) -> None:
        self._step_aside, self._cupti = step_aside, cupti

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
            with _lent_to_proton(self._cupti) if profiler == _PROTON else contextlib.nullcontext():
                return function(*args, **kwargs)

        return wrapper


@contextlib.contextmanager
def _lent_to_proton(cupti: str) -> Iterator[None]:
    """Proton brings its own CUPTI, and a second copy is refused even after the first has been finalized."""
    import tempfile  # slow to import, and Triton has done so by now

    before = os.environ.get(_PROTON_FOLDER)
    with tempfile.TemporaryDirectory() as folder:
        os.symlink(cupti, os.path.join(folder, "libcupti.so"))
        os.environ[_PROTON_FOLDER] = folder
        try:
            yield
        finally:
            del os.environ[_PROTON_FOLDER]
            if before is not None:
                os.environ[_PROTON_FOLDER] = before
