"""The host's malloc, which shows native memory that no object accounts for."""

import ctypes
from typing import Any

from letgo._capture.backends.base import Backend
from letgo._capture.draft import Draft
from letgo._model.capture import Counter


class _MallInfo2(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            "arena",
            "ordblks",
            "smblks",
            "hblks",
            "hblkhd",
            "usmblks",
            "fsmblks",
            "uordblks",
            "fordblks",
            "top",
        )
    )


class MallocBackend(Backend):
    module = "sys"

    def __init__(self, library: Any) -> None:
        # PyDLL keeps the GIL, so that no other thread allocates between this reading and the walk.
        self._mallinfo: Any = getattr(ctypes.PyDLL(None), "mallinfo2", None)
        if self._mallinfo:
            self._mallinfo.restype = _MallInfo2
            before = self.counters()[0].allocated
            probe = bytes(1 << 20)
            if abs(self.counters()[0].allocated - before - len(probe)) >= len(probe):
                self._mallinfo = None  # jemalloc or tcmalloc has taken malloc's place

    def read(self, draft: Draft) -> None:
        if not self._mallinfo:
            message = "Native host memory is not counted: that needs the malloc of glibc 2.33 or later."
            draft.limit("no_malloc_counter", message)

    def counters(self) -> list[Counter]:
        if not self._mallinfo:
            return []
        info = self._mallinfo()
        used = info.uordblks + info.hblkhd
        return [Counter("malloc", "cpu", used, info.arena + info.hblkhd, used)]
