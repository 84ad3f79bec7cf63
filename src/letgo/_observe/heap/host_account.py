"""Divides the host's resident size into lines."""

from collections.abc import Mapping
from dataclasses import replace

from letgo._graph.reachability import Reachability
from letgo._model.capture import Capture
from letgo._model.host import FILES, IN_CHILDREN, MALLOC_FREE, MALLOC_USED, OBJECTS, PINNED, REST, SHARED, HostMemory
from letgo._model.report import Account
from letgo._observe.heap.account import account_of


def whole_account(capture: Capture, reach: Reachability) -> dict[str, Account]:
    """As `account_of`, whose lines for the host are only those of the arrays."""
    accounts = account_of(capture, reach)
    if host := capture.host:
        arrays = accounts.get("cpu", Account(0, 0))
        lines = _lines(capture, host, arrays.lines) | {IN_CHILDREN: sum(child.proportional for child in host.children)}
        accounts["cpu"] = replace(
            arrays, lines={name: size for name, size in lines.items() if size}, resident=host.resident
        )
    return accounts


def malloc_lines(capture: Capture, host: HostMemory) -> dict[str, int]:
    """By malloc's own counters, which do not know what is resident."""
    counters = [counter for counter in capture.counters if counter.allocator == "malloc"]
    used, reserved = sum(each.allocated for each in counters), sum(each.reserved for each in counters)
    return {MALLOC_USED: max(0, used - host.heap_arrays - host.objects_in_malloc), MALLOC_FREE: reserved - used}


def _lines(capture: Capture, host: HostMemory, arrays: Mapping[str, int]) -> dict[str, int]:
    """The surest figures are served first, and none gets more than the kernel's totals have left."""
    anonymous, shared = _Remainder(host.anonymous), _Remainder(host.shared)
    pinned = shared.take(host.pinned)  # the driver maps it as shared
    objects = anonymous.take(host.objects)
    in_arrays = anonymous.take(host.touched_arrays) + shared.take(host.shared_arrays)
    malloc = {name: anonymous.take(size) for name, size in malloc_lines(capture, host).items()}
    pinned += anonymous.take(host.pinned - pinned)
    others = {PINNED: pinned, SHARED: shared.size, FILES: host.files, REST: anonymous.size}
    return {OBJECTS: objects, **_scaled(arrays, in_arrays), **malloc, **others}


class _Remainder:
    def __init__(self, size: int) -> None:
        self.size = size

    def take(self, wanted: int) -> int:
        taken = min(self.size, wanted)
        self.size -= taken
        return taken


def _scaled(lines: Mapping[str, int], total: int) -> dict[str, int]:
    scaled, left = {}, sum(lines.values())
    for name, size in lines.items():
        scaled[name] = total * size // left if size else 0
        total, left = total - scaled[name], left - size
    return scaled
