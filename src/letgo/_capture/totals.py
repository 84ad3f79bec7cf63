"""Adds up the allocators' counters. No two allocators count the same bytes."""

import os
from collections.abc import Iterable, Sequence

from letgo._capture.handlers import suppress_own
from letgo._model.capture import Counter
from letgo._model.files import read_file

Levels = dict[str, int]  # allocated bytes, by device


def total_of(counters: Iterable[Counter], device: str = "", allocator: str = "") -> Counter:
    """Of one device or all, and one allocator or all."""
    chosen = [each for each in counters if device in ("", each.device) and allocator in ("", each.allocator)]
    allocated, reserved = sum(each.allocated for each in chosen), sum(each.reserved for each in chosen)
    return Counter(allocator, device, allocated, reserved, sum(each.requested for each in chosen))


def levels_of(counters: Sequence[Counter]) -> Levels:
    return {counter.device: total_of(counters, counter.device).allocated for counter in counters}


def resident_memory() -> Levels:
    """The host's level as the system tells it, for where jemalloc or tcmalloc has replaced malloc."""
    with suppress_own(OSError):
        _, resident, shared = read_file("/proc/self/statm").split()[:3]
        return {"cpu": (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")}
    return {}
