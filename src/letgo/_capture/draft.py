"""A graph under construction, to which backends add what the collector does not see."""

from collections.abc import Iterator
from functools import cache, cached_property, partial
from typing import Any

from letgo._model.graph import Edge, Graph, Label, Node, Via
from letgo._model.report import Limit


@cache
def _buffer_label(library: str, device: str) -> Label:
    return Label("buffer", library, device)


class Draft:
    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.addresses: list[int] = []
        self.refcounts: list[int] = []
        self.excess: list[int] = []
        self.flags: list[int] = []
        self.sizes: list[int] = []
        self.bounds: dict[int, int] = {}
        self.edges: list[Edge] = []
        self.owners: dict[int, Any] = {}  # node → the live object, for the types that backends asked for
        self.buffers: list[int] = []
        self.limits: dict[str, Limit] = {}

    @cached_property
    def walked(self) -> dict[int, int]:
        """id() → node, for the objects that the walk kept."""
        return {address: node for node, address in enumerate(self.addresses) if self.labels[node].role != "buffer"}

    @cached_property
    def _unnamed(self) -> dict[tuple[int, int], list[int]]:
        unnamed: dict[tuple[int, int], list[int]] = {}
        for position, edge in enumerate(self.edges):
            if edge.via == "internal":
                unnamed.setdefault((edge.source, edge.target), []).append(position)
        return unnamed

    def owned(self, *kinds: type) -> Iterator[tuple[int, Any]]:
        """The nodes and objects of these types. Unlike isinstance, this does not ask the object for its class."""
        return ((node, item) for node, item in self.owners.items() if issubclass(type(item), kinds))

    def add(self, label: Label, address: int, references: int = 0, size: int = 0) -> int:
        """A node for something the walk did not reach, with as many references as are known to exist."""
        self.labels.append(label)
        self.addresses.append(address)
        self.refcounts.append(references)
        self.excess.append(references)
        self.flags.append(0)
        self.sizes.append(size)
        return len(self.labels) - 1

    def add_buffer(self, library: str, device: str, address: int, size: int, references: int = 0) -> int:
        self.buffers.append(self.add(_buffer_label(library, device), address, references, size))
        return self.buffers[-1]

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

    def discount(self, node: int) -> None:
        """Forget one unexplained reference, which is bookkeeping and holds nothing."""
        if self.excess[node]:
            self.excess[node] -= 1
            self.refcounts[node] -= 1

    def limit(self, code: str, message: str) -> None:
        self.limits.setdefault(code, Limit(code, message))

    def finish(self) -> Graph:
        bounds = [0] * len(self.labels)
        for node, bound in self.bounds.items():
            bounds[node] = bound
        columns = self.labels, self.addresses, self.refcounts, self.excess, self.flags, self.sizes, bounds
        return Graph(tuple(map(partial(tuple.__new__, Node), zip(*columns, strict=True))), tuple(self.edges))
