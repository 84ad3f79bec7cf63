"""Measures which of its parent's Python objects a forked process has copied, by writing to their pages."""

import posix
import sys
from collections.abc import Sequence
from dataclasses import replace

from letgo._capture.handlers import suppress_own
from letgo._capture.procfs import PAGE_BYTES, read_fields
from letgo._model.capture import Capture
from letgo._model.units import MIB

_ENTRY_BYTES, _PRESENT, _EXCLUSIVE = 8, 1 << 63, 1 << 56  # of /proc/PID/pagemap
_MAX_PROBED = 64  # bulks, each with about a hundred samples


def private_bytes() -> int:
    """What this process has written and shares with no other. The kernel walks the page tables to tell."""
    return read_fields("/proc/self/smaps_rollup").get("Private_Dirty", 0)


class Copies:
    """A page that is all copied looks like one of the process's own, so this remembers what was once shared."""

    def __init__(self) -> None:
        self._inherited: dict[int, int] = {}  # by a bulk's address, its size when it was first seen

    def measured(self, capture: Capture) -> Capture:
        bulks = [node for node in capture.graph.nodes if node.label.role == "objects" and node.size >= MIB]
        copied = {}
        for bulk in sorted(bulks, key=lambda node: -node.size)[:_MAX_PROBED]:
            samples = capture.samples.get(bulk.address, ())
            own, shared = _count_pages(samples)
            if shared:
                self._inherited.setdefault(bulk.address, bulk.size)
            if own and bulk.address in self._inherited:
                added = max(0, bulk.size - self._inherited[bulk.address])
                copied[bulk.address] = max(0, bulk.size * own // len(samples) - added)
        if not copied or not capture.host:
            return capture
        # A sample shows only an object's first page, and reading a large one copies no other.
        most = private_bytes()
        return replace(capture, host=replace(capture.host, copied={at: min(most, size) for at, size in copied.items()}))


def _count_pages(addresses: Sequence[int]) -> tuple[int, int]:
    """How many lie on pages that only this process maps, and how many on pages that another maps too."""
    with suppress_own(OSError):
        pagemap = posix.open("/proc/self/pagemap", posix.O_RDONLY | posix.O_CLOEXEC)
        try:
            entries = [posix.pread(pagemap, _ENTRY_BYTES, at // PAGE_BYTES * _ENTRY_BYTES) for at in addresses]
        finally:
            posix.close(pagemap)
        flags = [int.from_bytes(entry, sys.byteorder) & (_PRESENT | _EXCLUSIVE) for entry in entries]
        return flags.count(_PRESENT | _EXCLUSIVE), flags.count(_PRESENT)
    return 0, 0
