"""A graph, ready to be walked."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby, repeat
from operator import attrgetter

from letgo._model import _graph
from letgo._model.graph import OWN, Edge, Graph, Node
from letgo._model.suspect import Reference

_IMMUTABLE = frozenset({"tuple", "frozenset"})
_ASSIGNED = frozenset({"attribute", "global", "local", "closure", "context", "item", "value", "key", "member"})
_CONTAINERS = frozenset({"_lru_cache_wrapper", "SimpleQueue"})
_RUN_END = 24  # references that stay at each end of a folded run


class GraphIndex:
    def __init__(self, graph: Graph) -> None:
        self.nodes, self.edges = graph.nodes, graph.edges
        self.outgoing = _graph.adjacency(graph.nodes, graph.edges, False)

    @cached_property
    def incoming(self) -> Sequence[Sequence[Edge]]:
        return _graph.adjacency(self.nodes, self.edges, True)

    @cached_property
    def alike(self) -> list[tuple[Node, list[int], int]]:
        """The nodes grouped by label. Each group is its first node, all their numbers and their total size."""
        return _graph.alike(self.nodes, range(len(self.nodes)))

    @cached_property
    def sizes(self) -> list[int]:
        return list(map(attrgetter("size"), self.nodes))

    def having(self, *roles: str) -> list[int]:
        """The nodes with these roles, in order."""
        return sorted(chain.from_iterable(members for like, members, _ in self.alike if like.label.role in roles))

    def owner(self, node: int) -> int:
        """The object that a __dict__, cell or trie node is part of."""
        for _ in range(16):
            parents = [edge.source for edge in self.incoming[node] if edge.via == "plumbing"]
            if not parents:
                break
            # A cell is shared by a frame and its closures; the closures outlive the frame.
            node = min(parents, key=lambda parent: self.nodes[parent].label.role in ("frame", "running"))
        return node

    def is_assignable(self, edge: Edge) -> bool:
        """Whether a line of Python makes this reference, and another could drop it."""
        holder = self.nodes[edge.source].label.type
        if edge.via == "internal":
            return holder in _CONTAINERS
        return (edge.via in _ASSIGNED and holder not in _IMMUTABLE) or edge.is_gradient

    def points_back(self, edge: Edge) -> bool:
        """Whether the edge leads to its own holder or to an older object. Nodes are numbered oldest first."""
        return edge.target <= self.owner(edge.source)

    def references(self, path: Sequence[Edge], cut: Collection[Edge] = ()) -> tuple[Reference, ...]:
        """Fold the plumbing out of a path, and the middle out of each long run through an autograd graph."""
        references, holder = [], self.owner(path[0].source) if path else 0
        for edge, repeats in _runs(path, cut):
            if edge.via != "plumbing":
                ends = self.nodes[holder], self.nodes[edge.source]
                references.append(
                    Reference(*ends, edge.via, edge.name, self.nodes[edge.target], edge.hidden, edge in cut, repeats)
                )
                holder = edge.target
        # Leave out letgo's own references to the function that it checks.
        while references[1:] and references[0].holder.flags & OWN and not references[0].cut:
            del references[0]
        return tuple(references)

    def shortest_path(self, starts: Iterable[int], goals: Collection[int], within: Collection[int]) -> list[Edge]:
        """The shortest path of one edge or more, so that from a node to itself it is a loop. Empty if none."""
        queue = list(starts)
        came_by: dict[int, Edge | None] = dict.fromkeys(queue)
        for node in queue:
            for edge in self.outgoing[node]:
                if edge.target in goals:
                    path = [edge]
                    while (earlier := came_by[path[-1].source]) is not None:
                        path.append(earlier)
                    return path[::-1]
                if edge.target in within and edge.target not in came_by:
                    came_by[edge.target] = edge
                    queue.append(edge.target)
        return []

    def freed_by(self, cut: Iterable[Edge]) -> list[int]:
        """Remove these references and replay reference counting. Returns the nodes that die."""
        return _graph.freed_by(self.nodes, self.outgoing, tuple(cut))


def _runs(path: Sequence[Edge], cut: Collection[Edge]) -> Iterator[tuple[Edge, int]]:
    """Each edge, with the number of edges that it stands for."""
    for kind, group in groupby(path, attrgetter("via", "name")):
        run = list(group)
        middle = run[_RUN_END:-_RUN_END] if kind == ("native", "next_functions") else []
        if len(middle) > 1 and not any(edge.kind == kind and edge in middle for edge in cut):
            yield from zip(run[:_RUN_END], repeat(1))
            yield middle[-1], len(middle)
            run = run[-_RUN_END:]
        yield from zip(run, repeat(1))
