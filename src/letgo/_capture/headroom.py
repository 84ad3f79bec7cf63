"""Refuses a capture before an allocation could fail, under `ulimit` or strict overcommit.

Catching a MemoryError is not enough: where a small allocation fails, pybind11 uses the null pointer, some of torch's
accessors abort, and CPython can overflow its stack as it unwinds. Only the walker is made to survive that.
"""

from letgo._capture import _heap

NO_ROOM = "There is too little host memory left for a capture."
_MARGIN = 2 << 20  # Python and malloc each take a mebibyte at a time
_BYTES_PER_PART = 512  # twice what a node or an edge costs at a capture's peak


def require_headroom(parts: int = 0) -> None:
    """For the work on a graph with this many nodes and edges."""
    if not _heap.can_map(_MARGIN + parts * _BYTES_PER_PART):
        raise MemoryError(NO_ROOM)
