"""Keeps a capture within the host's memory, and refuses it before an allocation could fail or the job be killed.

Catching a MemoryError is not enough: where a small allocation fails, pybind11 uses the null pointer, some of torch's
accessors abort, and CPython can overflow its stack as it unwinds. Only the walker is made to survive that.
"""

from typing import NamedTuple

from letgo._capture import _heap
from letgo._capture.host import free_host_memory

NO_ROOM = "There is too little host memory left for a capture."
_MARGIN = 2 << 20  # Python and malloc each take a mebibyte at a time
_BYTES_PER_PART = 512  # twice what a node or an edge costs at a capture's peak
_SHARE_OF_FREE = 0.5  # the job goes on allocating while a capture is analysed
_SHARE_AT_DEATH = 0.9
_BYTES_PER_NODE = 4096  # with its edges, at the peak of the analysis
_UNFOLDED_NODES = 20_000  # their analysis takes about a second


class MemoryBudget(NamedTuple):
    walk_bytes: int
    nodes: int
    unfolded_nodes: int  # with more than these, each crowd of like objects becomes one node


def memory_budget(is_dying: bool = False) -> MemoryBudget:
    """The walk has given its memory back before the analysis starts, so each may have the whole share."""
    share = int(free_host_memory() * (_SHARE_AT_DEATH if is_dying else _SHARE_OF_FREE))
    nodes = min(share // _BYTES_PER_NODE, 2**31)
    return MemoryBudget(share, nodes, min(nodes, _UNFOLDED_NODES))


def require_headroom(parts: int = 0) -> None:
    """For the work on a graph with this many nodes and edges."""
    if not _heap.can_map(_MARGIN + parts * _BYTES_PER_PART):
        raise MemoryError(NO_ROOM)
