"""Measures what this process's resident memory is made of."""

import ctypes
import functools
import re
from bisect import bisect_right
from collections import Counter
from dataclasses import replace
from typing import Any

from letgo._capture.procfs import PAGE_BYTES, read_fields, read_text
from letgo._model.graph import Graph
from letgo._model.host import HostMemory
from letgo._model.units import MIB

_BACKED = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) ...(.) \S+ \S+ [1-9]\d* +(.{0,16})", re.MULTILINE)  # it has an inode
_SHARED_MEMORY = ("/dev/", "/SYSV", "/memfd:", "[anon_shmem")
_MIN_PROBED_BYTES = MIB  # a smaller array shares its pages with others, which have touched them
_PROBE_PAGES = 1 << 14


def system_totals() -> HostMemory | None:
    """Read them before a walk, whose own memory is none of the program's."""
    status = read_fields("/proc/self/status")
    if "VmRSS" not in status:
        return None
    shared, files = status.get("RssShmem", 0), status.get("RssFile", 0)  # a sandbox may give only the sum
    return HostMemory(status["VmRSS"] - shared - files, shared, files, status.get("VmSwap", 0), status.get("VmSize", 0))


def with_arrays(host: HostMemory, graph: Graph) -> HostMemory:
    """Find where the arrays lie, and how much of them has been touched: `np.empty` takes no memory until then."""
    mappings = _BACKED.findall(read_text("/proc/self/maps"))
    starts = [int(mapping[0], 16) for mapping in mappings]
    kinds = ["shared" if mode == "s" and path.startswith(_SHARED_MEMORY) else "file" for _, _, mode, path in mappings]
    sizes, touched = Counter[str](), Counter[str]()
    for node in graph.nodes:
        if node.label.role != "buffer" or node.label.name != "cpu":
            continue
        at = bisect_right(starts, node.address) - 1
        kind = kinds[at] if at >= 0 and node.address < int(mappings[at][1], 16) else "heap"
        each = node.size // node.members
        is_probed = each >= _MIN_PROBED_BYTES and kind != "file"
        sizes[kind] += node.size
        touched[kind] += _resident_bytes(node.address, each) * node.members if is_probed else node.size
    return replace(
        host,
        file_mappings=kinds.count("file"),
        heap_arrays=sizes["heap"],
        touched_arrays=touched["heap"],
        shared_arrays=touched["shared"],
    )


def _resident_bytes(address: int, size: int) -> int:
    first, end = address // PAGE_BYTES, -(-(address + size) // PAGE_BYTES)
    mincore, flags, absent = _mincore(), (ctypes.c_char * _PROBE_PAGES)(), 0
    for page in range(first, end, _PROBE_PAGES):
        count = min(_PROBE_PAGES, end - page)
        if mincore(page * PAGE_BYTES, count * PAGE_BYTES, flags) == 0:  # it fails if the array has just been freed
            absent += flags.raw.count(0, 0, count)
    return max(0, size - absent * PAGE_BYTES)


@functools.cache
def _mincore() -> Any:
    function = ctypes.PyDLL(None).mincore
    function.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p
    return function
