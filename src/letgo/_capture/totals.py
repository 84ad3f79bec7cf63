"""Adds up the allocators' counters. No two allocators count the same bytes."""

from collections.abc import Iterable, Sequence

from letgo._capture.procfs import process_sizes
from letgo._model.capture import AllocatorTotals

Levels = dict[str, int]  # allocated bytes, by device


def total_of(counters: Iterable[AllocatorTotals], device: str = "", allocator: str = "") -> AllocatorTotals:
    """Of one device or all, and one allocator or all."""
    chosen = [each for each in counters if device in ("", each.device) and allocator in ("", each.allocator)]
    allocated, reserved = sum(each.allocated for each in chosen), sum(each.reserved for each in chosen)
    return AllocatorTotals(allocator, device, allocated, reserved, sum(each.requested for each in chosen))


def levels_of(counters: Sequence[AllocatorTotals]) -> Levels:
    return {counter.device: total_of(counters, counter.device).allocated for counter in counters}


def resident_memory() -> Levels:
    """The host's level as the system tells it, for where malloc has no counters."""
    anonymous = process_sizes()[2]
    return {"cpu": anonymous} if anonymous else {}
