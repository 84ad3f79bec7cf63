"""The backends whose libraries are loaded."""

import sys

from letgo._capture.backends.base import Backend
from letgo._capture.backends.ctypes import CtypesBackend
from letgo._capture.backends.cupy import CupyBackend
from letgo._capture.backends.jax import JaxBackend
from letgo._capture.backends.ledger.backend import LedgerBackend
from letgo._capture.backends.malloc import MallocBackend
from letgo._capture.backends.mmap import MmapBackend
from letgo._capture.backends.numpy import NumpyBackend
from letgo._capture.backends.torch import TorchBackend
from letgo._capture.draft import Draft
from letgo._capture.handlers import is_the_programs
from letgo._capture.labels import loaded

BACKENDS: list[type[Backend]] = [
    LedgerBackend,
    MallocBackend,
    CtypesBackend,
    MmapBackend,
    TorchBackend,
    NumpyBackend,
    CupyBackend,
    JaxBackend,
]
_made: dict[type[Backend], Backend] = {}


class _Unusable(Backend):
    def __init__(self, module: str, error: Exception) -> None:
        self.name, self.problem = module, type(error).__name__

    def read(self, draft: Draft) -> None:
        message = f"This version of {self.name} is not understood ({self.problem}), so its buffers are not counted."
        draft.limit(f"{self.name}_unsupported", message, inconclusive=True)


def active_backends() -> list[Backend]:
    for kind in BACKENDS:
        namespace = {} if kind in _made else loaded(kind.module)
        # Half-way through its import, or not yet woken from a lazy one, a library owns no buffers.
        awake = any(not name.startswith("_") for name in list(namespace))
        if awake and not getattr(namespace.get("__spec__"), "_initializing", False):
            try:
                _made[kind] = kind(sys.modules[kind.module])
            except Exception as error:
                if is_the_programs(error):
                    raise
                _made[kind] = _Unusable(kind.module, error)
    return [_made[kind] for kind in BACKENDS if kind in _made]
