"""A graph under construction, to which backends add their buffers."""

from collections import defaultdict, deque
from collections.abc import Iterator
from enum import IntEnum
from functools import cache, cached_property
from typing import Any, NamedTuple
from weakref import ReferenceType

from letgo._capture import _heap
from letgo._capture.headroom import require_headroom
from letgo._model import _graph
from letgo._model.graph import Edge, Graph, Label, Node, Via
from letgo._model.report import Limit


class Family(IntEnum):
    """How the walk reads an owner. In the order of native/heap/heap.h."""

    BY_READINGS = 0
    NDARRAY = 1
    ARRAY_PART = 2
    TENSOR = 3
    TORCH_STORAGE = 4
    AUTOGRAD_NODE = 5
    FUNCTION_CONTEXT = 6


class Owner(NamedTuple):
    """What the walk read of an object that owns or leads to a buffer, or of a crowd of them."""

    node: int
    kind: Any  # its type; None for a C++ object that Python has no type for
    detail: Any
    start: int  # of its buffer
    bytes: int


@cache
def buffer_label(library: str, device: str) -> Label:
    return Label("buffer", library, device)


class Draft:
    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.addresses: list[int] = []
        self.refcounts: list[int] = []
        self.excess: list[int] = []
        self.flags: list[int] = []
        self.sizes: list[int] = []
        self.counts: list[int] = []
        self.bounds: dict[int, int] = {}
        self.edges: list[Edge] = []
        self.owners: defaultdict[int, list[Owner]] = defaultdict(list)  # by Family
        self.buffers: list[int] = []
        self.limits: dict[str, Limit] = {}
        self._borrowed: list[list[object]] = []
        self._room_for = 0  # nodes

    @cached_property
    def _unnamed(self) -> dict[tuple[int, int], list[int]]:
        unnamed: dict[tuple[int, int], list[int]] = {}
        for position, edge in enumerate(self.edges):
            if edge.via == "internal":
                unnamed.setdefault((edge.source, edge.target), []).append(position)
        return unnamed

    def readings(self, *kinds: type) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """The node and the readings of each object of these types. The members of a crowd share a node."""
        for owner in self.owners[Family.BY_READINGS]:
            if issubclass(owner.kind, kinds):
                yield from ((owner.node, results) for results in owner.detail)

    def owned(self, *kinds: type) -> Iterator[tuple[int, Any]]:
        """The node and the object, for types that have no readings of their own. Keep neither past the loop's turn.

        One that takes no weak reference is held until `release`. Any other is held for two turns.
        """
        turns: deque[list[object]] = deque()
        for node, (handle,) in self.readings(*kinds):
            is_weak = type(handle) is ReferenceType
            self._borrowed.append(held := [handle() if is_weak else handle])
            if held[0] is not None:
                turns += [held] * is_weak
                if len(turns) > 2:  # the caller's variable still has the one before
                    _heap.drop(turns.popleft())
                yield node, held[0]

    def release(self) -> None:
        """Let go of the program's objects."""
        self.owners.clear()
        borrowed, self._borrowed = self._borrowed, []
        for held in filter(None, borrowed):
            _heap.drop(held)

    def require_headroom(self) -> None:
        require_headroom(len(self.labels) + len(self.edges))
        self._room_for = len(self.labels) * 5 // 4 + 128

    def add(self, label: Label, address: int, references: int = 0, size: int = 0, count: int = 1) -> int:
        """A node for something the walk did not reach, with as many references as are known to exist."""
        if len(self.labels) >= self._room_for:
            self.require_headroom()
        self.labels.append(label)
        self.addresses.append(address)
        self.refcounts.append(references)
        self.excess.append(references)
        self.flags.append(0)
        self.sizes.append(size)
        self.counts.append(count)
        return len(self.labels) - 1

    def add_buffer(self, library: str, device: str, address: int, size: int, count: int = 1) -> int:
        self.buffers.append(self.add(buffer_label(library, device), address, size=size, count=count))
        return self.buffers[-1]

    def add_host_buffer(self, library: str, owner: Owner) -> None:
        """The buffer that the walk found inside this owner."""
        if owner.bytes:
            buffer = self.add_buffer(library, "cpu", owner.start, owner.bytes, self.counts[owner.node])
            self.link(owner.node, buffer, via="storage")

    def link(self, source: int, target: int, name: str = "", via: Via = "native") -> None:
        """Name a reference that the walk saw, or add one that it could not see."""
        if seen := self._unnamed.get((source, target)):
            self.edges[seen.pop()] = Edge(source, target, via, name)
            return
        self.edges.append(tuple.__new__(Edge, (source, target, via, name, True)))  # twice as fast as Edge()
        if self.excess[target]:
            self.excess[target] -= 1
        else:
            self.refcounts[target] += 1

    def limit(self, code: str, message: str, inconclusive: bool = False) -> None:
        self.limits.setdefault(code, Limit(code, message, inconclusive))

    def finish(self) -> Graph:
        bounds = [0] * len(self.labels)
        for node, bound in self.bounds.items():
            bounds[node] = bound
        columns = self.labels, self.addresses, self.refcounts, self.excess, self.flags, self.sizes, bounds, self.counts
        return Graph(_graph.rows(Node, *columns), tuple(self.edges))
