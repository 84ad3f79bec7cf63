"""A graph, ready to be walked."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from letgo._model.graph import OWN, Edge, Graph
from letgo._model.suspect import Reference

_IMMUTABLE = frozenset({"tuple", "frozenset"})
_ASSIGNED = frozenset({"attribute", "global", "local", "closure", "context", "item", "value", "key", "member"})
_CONTAINERS = frozenset({"_lru_cache_wrapper", "SimpleQueue"})


class Links:
    def __init__(self, graph: Graph) -> None:
        self.nodes, self.edges = graph.nodes, graph.edges
        self.outgoing: list[list[Edge]] = [[] for _ in graph.nodes]
        for edge in graph.edges:
            self.outgoing[edge.source].append(edge)

    @cached_property
    def incoming(self) -> list[list[Edge]]:
        incoming: list[list[Edge]] = [[] for _ in self.nodes]
        for edge in self.edges:
            incoming[edge.target].append(edge)
        return incoming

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
        return (edge.via in _ASSIGNED and holder not in _IMMUTABLE) or edge[2:4] == ("native", "grad")

    def points_back(self, edge: Edge) -> bool:
        """Whether it leads to its own holder or to an older object. Older objects come first."""
        return edge.target <= self.owner(edge.source)

    def references(self, path: Sequence[Edge], cut: Collection[Edge] = ()) -> tuple[Reference, ...]:
        """Fold the plumbing out of a path."""
        references, holder = [], self.owner(path[0].source) if path else 0
        for edge in path:
            if edge.via != "plumbing":
                ends = self.nodes[holder], self.nodes[edge.source]
                references.append(
                    Reference(*ends, edge.via, edge.name, self.nodes[edge.target], edge.hidden, edge in cut)
                )
                holder = edge.target
        # How letgo came by the function that it checks is of no interest.
        while references[1:] and references[0].holder.flags & OWN and not references[0].cut:
            del references[0]
        return tuple(references)

    def shortest_path(self, starts: Iterable[int], goals: Collection[int], within: Collection[int]) -> list[Edge]:
        """At least one edge long, so that a path from a node to itself is a loop. Empty if there is none."""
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
        removed, dead = list(cut), []
        gone = {id(edge) for edge in removed}
        counts: dict[int, int] = {}
        while removed:
            target = removed.pop().target
            counts[target] = left = counts.get(target, self.nodes[target].refcount) - 1
            if left == 0:
                dead.append(target)
                removed += [edge for edge in self.outgoing[target] if id(edge) not in gone]
        return dead
