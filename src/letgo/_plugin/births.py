"""Which test made each buffer. Asked after the fact, so that one capture can serve many tests."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from letgo._capture import _heap
from letgo._graph.reachability import Reachability
from letgo._model.capture import Capture
from letgo._model.graph import Graph, Node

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


def with_bulks_dated(capture: Capture) -> tuple[Capture, dict[Key, int]]:
    """Divide each bulk among the tests that made its samples. Also gives the maker of each part."""
    nodes, edges, makers = list(capture.graph.nodes), list(capture.graph.edges), {}
    for edge in capture.graph.edges:
        bulk = nodes[edge.target]
        samples = capture.samples.get(bulk.address, ()) if bulk.label.role == "objects" else ()
        for test, count in Counter(filter(None, map(_heap.stamp_at, samples))).items():
            size, members = bulk.size * count // len(samples), bulk.members * count // len(samples)
            part, rest = bulk._replace(address=-len(nodes)), nodes[edge.target]
            nodes[edge.target] = rest._replace(size=rest.size - size, members=rest.members - members)
            edges.append(edge._replace(target=len(nodes)))
            nodes.append(part._replace(size=size, members=members))
            makers[key_of(nodes[-1])] = test
    return replace(capture, graph=Graph(tuple(nodes), tuple(edges))), makers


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
