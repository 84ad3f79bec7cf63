"""The host's malloc, which shows native memory that no object accounts for."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from letgo._capture.backends.base import Backend
from letgo._capture.draft import Draft
from letgo._capture.handlers import suppress_own
from letgo._model.capture import AllocatorTotals
from letgo._model.host import HostMemory

_Totals = Callable[[], tuple[int, int]]  # the bytes in use, and those that malloc has from the system
_PROBE_BYTES = 1 << 20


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


def _glibc(library: ctypes.PyDLL) -> _Totals:
    mallinfo = library.mallinfo2
    mallinfo.restype = _MallInfo2

    def totals() -> tuple[int, int]:
        info = mallinfo()
        return info.uordblks + info.hblkhd, info.arena + info.hblkhd

    return totals


def _jemalloc(library: ctypes.PyDLL) -> _Totals:
    mallctl = library.mallctl
    mallctl.argtypes = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t

    def read(name: bytes) -> int:
        value, size = ctypes.c_size_t(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_size_t))
        mallctl(name, ctypes.byref(value), ctypes.byref(size), None, 0)
        return value.value

    def totals() -> tuple[int, int]:
        epoch = ctypes.c_uint64()
        mallctl(b"thread.tcache.flush", None, None, None, 0)  # or the blocks in this thread's cache count as in use
        mallctl(b"epoch", None, None, ctypes.byref(epoch), ctypes.sizeof(epoch))  # the totals are as of the last epoch
        return read(b"stats.allocated"), read(b"stats.resident")

    return totals


def _tcmalloc(library: ctypes.PyDLL) -> _Totals:
    get_property = library.MallocExtension_GetNumericProperty

    def read(name: bytes) -> int:
        value = ctypes.c_size_t()
        get_property(name, ctypes.byref(value))
        return value.value

    def totals() -> tuple[int, int]:
        kept = read(b"generic.heap_size") - read(b"tcmalloc.pageheap_unmapped_bytes")
        return read(b"generic.current_allocated_bytes"), kept

    return totals


def _is_in_use(totals: _Totals) -> bool:
    """A malloc may be loaded, and another have taken its place."""
    before = totals()[0]
    probe = bytes(_PROBE_BYTES)
    return abs(totals()[0] - before - len(probe)) < len(probe)


class MallocBackend(Backend):
    module = "sys"

    def __init__(self, library: Any) -> None:
        # PyDLL keeps the GIL, so that no other thread allocates between this reading and the walk.
        symbols = ctypes.PyDLL(None)
        self.name = ""
        self._totals: _Totals | None = None
        for name, find in ("jemalloc", _jemalloc), ("tcmalloc", _tcmalloc), ("glibc", _glibc):
            with suppress_own(AttributeError):
                if _is_in_use(totals := find(symbols)):
                    self.name, self._totals = name, totals
                    break

    def read(self, draft: Draft) -> None:
        if not self._totals:
            message = "malloc's memory is not counted apart: that needs glibc 2.33 or later, jemalloc or tcmalloc."
            draft.limit("no_malloc_counter", message)

    def counters(self) -> list[AllocatorTotals]:
        if not self._totals:
            return []
        used, reserved = self._totals()
        return [AllocatorTotals("malloc", "cpu", used, max(used, reserved), used)]

    def with_host_figures(self, host: HostMemory) -> HostMemory:
        return replace(host, malloc=self.name)
