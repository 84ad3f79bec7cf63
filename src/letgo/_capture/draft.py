"""A graph under construction, to which backends add what the collector does not see."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from itertools import compress
from typing import Any

from letgo._capture import _heap
from letgo._capture.headroom import require_headroom
from letgo._capture.labels import Labeller, is_subclass
from letgo._model import _graph
from letgo._model.graph import Edge, Graph, Label, Node, Via
from letgo._model.report import Limit


@cache
def _buffer_label(library: str, device: str) -> Label:
    return Label("buffer", library, device)


class Draft:
    def __init__(self, owner_types: Sequence[type] = ()) -> None:
        self._wanted, self._labeller = owner_types, Labeller()
        self.labels: list[Label] = []
        self.addresses: list[int] = []
        self.refcounts: list[int] = []
        self.excess: list[int] = []
        self.flags: list[int] = []
        self.sizes: list[int] = []
        self.bounds: dict[int, int] = {}
        self.edges: list[Edge] = []
        self.owners: dict[int, Any] = {}  # node → the live object, for the types that backends asked for
        self._adopted: list[object] = []  # held, so that no other object gets the same id
        self.buffers: list[int] = []
        self.limits: dict[str, Limit] = {}
        self._room_for = 0  # nodes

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

    @cached_property
    def _owner_types(self) -> dict[int, type]:
        kinds = list(map(type, self.owners.values()))
        return dict(zip(map(id, kinds), kinds, strict=True))

    def owned(self, *kinds: type) -> Iterable[tuple[int, Any]]:
        """The nodes and objects of these types. Unlike isinstance, this does not ask the object for its class."""
        return self.owned_if(lambda kind: issubclass(kind, kinds)).items()

    def owned_if(self, is_wanted: Callable[[type], bool]) -> dict[int, Any]:
        wanted = {address for address, kind in self._owner_types.items() if is_wanted(kind)}
        chosen = map(wanted.__contains__, map(id, map(type, self.owners.values())))
        return dict(compress(self.owners.items(), chosen)) if wanted else {}

    def require_headroom(self) -> None:
        """Asked again as the graph grows, since the walk cannot tell how large an autograd graph is."""
        require_headroom(len(self.labels) + len(self.edges))
        self._room_for = len(self.labels) * 5 // 4 + 128

    def add(self, label: Label, address: int, references: int = 0, size: int = 0) -> int:
        """A node for something the walk did not reach, with as many references as are known to exist."""
        if len(self.labels) >= self._room_for:
            self.require_headroom()
        self.labels.append(label)
        self.addresses.append(address)
        self.refcounts.append(references)
        self.excess.append(references)
        self.flags.append(0)
        self.sizes.append(size)
        return len(self.labels) - 1

    def adopt(self, item: Any) -> int | None:
        """The node of an object that native code refers to; None if it leads to no buffer.

        One that the walk could not reach gets a node now, and is among the `owners` of the backends that read later.
        """
        node, kind = self.walked.get(id(item)), type(item)
        if node is not None:
            return node
        if start := _heap.blob_address(item):
            label = self._labeller.of_class(kind)
            node = self.add(label._replace(role="array", name=""), id(item), size=len(item))
            self.link(node, self.add_buffer(label.type, "cpu", start, len(item)), via="storage")
        elif is_subclass(kind, self._wanted):
            node = self.add(self._labeller.of_class(kind), id(item))
            self.owners[node], self._owner_types[id(kind)] = item, kind
        else:
            return None
        self.walked[id(item)] = node
        self._adopted.append(item)
        return node

    def release(self) -> None:
        """Let go of the program's objects."""
        self.owners.clear()
        self._adopted.clear()

    def add_buffer(self, library: str, device: str, address: int, size: int, references: int = 0) -> int:
        self.buffers.append(self.add(_buffer_label(library, device), address, references, size))
        return self.buffers[-1]

    def add_buffers(
        self, library: str, devices: list[str], addresses: Iterable[int], sizes: Iterable[int], flags: int
    ) -> list[int]:
        """Many at once, each with one reference."""
        nodes = list(range(len(self.labels), len(self.labels) + len(devices)))
        labels = {device: _buffer_label(library, device) for device in set(devices)}
        self.labels += map(labels.__getitem__, devices)
        self.addresses += addresses
        self.refcounts += [1] * len(nodes)
        self.excess += [1] * len(nodes)
        self.flags += [flags] * len(nodes)
        self.sizes += sizes
        self.buffers += nodes
        return nodes

    def link_unseen(self, sources: list[int], targets: list[int], name: str = "", via: Via = "native") -> None:
        """Many references at once, none of which the walk can have seen."""
        self.edges += _graph.rows(Edge, sources, targets, via, name, True)
        excess = self.excess
        for target in targets:
            if excess[target]:
                excess[target] -= 1
            else:
                self.refcounts[target] += 1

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

    def limit(self, code: str, message: str, inconclusive: bool = False) -> None:
        self.limits.setdefault(code, Limit(code, message, inconclusive))

    def finish(self) -> Graph:
        bounds = [0] * len(self.labels)
        for node, bound in self.bounds.items():
            bounds[node] = bound
        columns = self.labels, self.addresses, self.refcounts, self.excess, self.flags, self.sizes, bounds
        return Graph(_graph.rows(Node, *columns), tuple(self.edges))
