"""Counts what nodes weigh, by device and by the library that owns the bytes."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from letgo._model import _graph
from letgo._model.graph import FINALIZER, OPAQUE, Node
from letgo._model.units import MIB

Pool = tuple[str, str]  # device, library
Tally = Counter[Pool]

AUTOGRAD_NODE_BYTES = 700  # with its edges and metadata; malloc shows 630 to 890 in common models
GRAPH: Pool = "cpu", "autograd"
OBJECTS: Pool = "cpu", "python"  # strings, numbers, containers and instances
# Counts, not bytes: objects that may own native memory.
FINALIZERS: Pool = "", "finalizer"
HANDLES: Pool = "", "opaque"

_MIN_OBJECT_SHARE = 0.1  # of the buffers beside them; fewer objects are only those buffers' wrappers
_MIN_OBJECT_RATIO = 4  # to the buffers beside them, where there are few of either


def weight(node: Node) -> tuple[Pool, int] | None:
    role = node.label.role
    if role == "buffer":
        return (node.label.name, node.label.type), node.size
    if role == "objects":
        return OBJECTS, node.size
    if role == "autograd":
        return GRAPH, AUTOGRAD_NODE_BYTES * node.members
    if node.flags & (FINALIZER | OPAQUE):
        return FINALIZERS if node.flags & FINALIZER else HANDLES, node.members
    return None


def population(nodes: tuple[Node, ...], chosen: Iterable[int]) -> int:
    """How many objects these nodes stand for."""
    return sum(nodes[at].members for at in chosen)


def object_bytes(nodes: Iterable[Node]) -> int:
    return sum(node.size for node in nodes if node.label.role == "objects")


def tally_of(nodes: tuple[Node, ...], chosen: Iterable[int]) -> Tally:
    tally = Tally()
    for like, members, size in _graph.alike(nodes, chosen):
        if found := weight(like):
            is_sized = like.label.role in ("buffer", "objects")
            tally[found[0]] += size if is_sized else found[1] // like.members * population(nodes, members)
    return tally


class PoolSelection(NamedTuple):
    """The pools that a finding is measured in."""

    device: str
    members: tuple[Pool, ...]

    def of(self, tally: Tally) -> int:
        return sum(tally[pool] for pool in self.members)

    @property
    def libraries(self) -> frozenset[str]:
        return frozenset(library for _, library in self.members)

    def holds(self, node: Node) -> bool:
        found = weight(node)
        return found is not None and found[0] in self.members


def largest_pools(tally: Tally, many_objects: float = MIB) -> PoolSelection | None:
    """The pools of the device with the most bytes, or the autograd nodes if they outweigh its buffers.

    Ordinary objects come with everything. Below `many_objects` bytes, they count only where there is little else.
    """
    others, objects = Tally({pool: size for pool, size in tally.items() if pool != OBJECTS}), tally[OBJECTS]
    best = _largest_pools(others)
    beside = best.of(tally) if best else 0
    is_plain = not any(others[pool] > 0 for pool in (GRAPH, FINALIZERS, HANDLES))
    if objects >= max(1, many_objects, _MIN_OBJECT_SHARE * beside) or (
        is_plain and objects > _MIN_OBJECT_RATIO * beside and (not best or best.device == "cpu")
    ):
        if best and best.device == "cpu" and best.members != (GRAPH,):
            return PoolSelection("cpu", (*best.members, OBJECTS))
        return best if objects <= beside else _largest_pools(Tally({p: n for p, n in tally.items() if p[0] == "cpu"}))
    return best


def _largest_pools(tally: Tally) -> PoolSelection | None:
    devices = sorted({device for (device, _), size in tally.items() if device and size > 0}, reverse=True)
    selections = [
        PoolSelection(d, tuple(p for p in tally if p[0] == d and p != GRAPH and tally[p] > 0)) for d in devices
    ]
    selections = [each for each in (*selections, PoolSelection("cpu", (GRAPH,))) if each.of(tally) > 0]
    return max(selections, key=lambda pools: pools.of(tally), default=None)
