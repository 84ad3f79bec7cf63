"""Which test made each buffer. Asked after the fact, so that one capture can serve many tests."""

from collections.abc import Collection, Iterator

from letgo._capture import _heap
from letgo._graph.reachability import Reachability
from letgo._model.graph import Node

Key = tuple[str, int, int]  # of a buffer: device, address, size

NOBODY = 0  # tests are numbered from 1
_MAX_ANCESTORS = 64
_RECYCLED = frozenset({"list", "dict", "tuple"})  # they come from free lists, with an earlier object's stamp


def key_of(buffer: Node) -> Key:
    return buffer.label.name, buffer.address, buffer.size


def makers_of(reach: Reachability, old: Collection[Key]) -> dict[Key, int]:
    """For a capture that was just taken. The `old` buffers were there before the first test."""
    nodes, makers = reach.links.nodes, {}
    for at, node in enumerate(nodes):
        if node.label.role != "buffer":
            continue
        stamps = [_stamp(nodes[edge.source]) for edge in reach.links.incoming[at]]
        if NOBODY in stamps and key_of(node) in old:  # the address alone may have been used again
            continue
        # A gradient or a saved activation may have had no Python object until the capture read it.
        above = (_stamp(nodes[holder]) for holder in _ancestors(reach, at))
        if maker := min(filter(None, stamps), default=NOBODY) or next(filter(None, above), NOBODY):
            makers[key_of(node)] = maker
    return makers


def _stamp(node: Node) -> int:
    is_object = node.label.role in ("array", "object", "frame") and node.label.type not in _RECYCLED
    return _heap.stamp_at(node.address) if is_object else NOBODY


def _ancestors(reach: Reachability, node: int) -> Iterator[int]:
    for _ in range(_MAX_ANCESTORS):
        edge = reach.parent.get(node) or next(iter(reach.links.incoming[node] if node in reach.garbage else ()), None)
        if edge is None:
            return
        node = edge.source
        yield node
