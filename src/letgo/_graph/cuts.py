"""Finds the cheapest set of references whose removal lets reference counting free what a loop holds."""

import os
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from letgo._graph.index import GraphIndex
from letgo._graph.slots import generalise
from letgo._model.graph import Edge
from letgo._model.places import library_of

_WORK = 150_000  # edges visited, after which the best cut so far stands
_LAST_RESORT = 60
_OF_EVERY_CLASS = frozenset({"__dict__", "__weakref__", "__class__", "__classdict__"})


class ReferenceGroup(NamedTuple):
    """The like references that one line of code makes: every Tile's `.image`."""

    file: str  # without its folder, which differs between installs
    holder: str
    via: str
    name: str


def group_of(links: GraphIndex, edge: Edge) -> ReferenceGroup:
    holder = links.nodes[links.owner(edge.source)].label
    if edge.via in ("item", "value", "key", "member", "internal"):
        name = generalise(links.nodes[edge.target].label.type)
    else:
        name = generalise(edge.name)
    who = holder.type if holder.role in ("array", "buffer") else holder.name or holder.type
    return ReferenceGroup(os.path.basename(holder.file), generalise(who), edge.via, name)


class GarbageCycle:
    """One strongly connected component of garbage, with the references by which it holds what matters."""

    def __init__(self, links: GraphIndex, members: list[int], useful: Collection[int], heavy: Collection[int]) -> None:
        self.links, self.members = links, set(members)
        edges = [edge for node in members for edge in links.outgoing[node] if edge.target in useful]
        self.groups = {edge: group_of(links, edge) for edge in edges}
        self.inner = [edge for edge in edges if edge.target in self.members]
        self.exits = [edge for edge in edges if edge.target not in self.members]
        self._heavy = [node for node in members if node in heavy]
        self._work = 0

    @property
    def signature(self) -> frozenset[ReferenceGroup]:
        return frozenset(self.groups[edge] for edge in self.inner)

    def cheapest_cut(self) -> frozenset[ReferenceGroup]:
        """Branch and bound: some reference of each surviving loop has to go."""
        best: tuple[float, frozenset[ReferenceGroup]] = float("inf"), frozenset()
        todo: list[tuple[int, frozenset[ReferenceGroup]]] = [(0, frozenset())]
        seen = set()
        while todo and (self._work < _WORK or not best[1]):
            cost, cut = todo.pop()
            if cost >= best[0] or cut in seen:
                continue
            seen.add(cut)
            loop, alive = self.surviving_loop(cut)
            if not loop:
                best = cost, cut
                continue
            options = {self.groups[edge]: price for edge in loop if (price := self._price(edge))}
            if not options:
                # Python made this loop, as it does for every class. What the loop holds can still be let go.
                way_out = [edge for edge in self.exits if edge.source in alive and self.groups[edge] not in cut]
                exits = {self.groups[edge] for edge in way_out or loop}
                todo.append((cost + _LAST_RESORT, cut | exits))
            elif self._work > 4 * _WORK:
                todo.append((cost, cut | options.keys()))
            else:
                todo += [(cost + p, cut | {s}) for s, p in sorted(options.items(), key=lambda o: o[::-1], reverse=True)]
        return best[1]

    def surviving_loop(self, cut: Collection[ReferenceGroup]) -> tuple[list[Edge], set[int]]:
        """A loop that still holds something after the cut, and the nodes that it keeps alive."""
        self._work += len(self.groups)
        before: dict[int, list[Edge]] = {node: [] for node in self.members}
        for edge in self.inner:
            if self.groups[edge] not in cut:
                before[edge.target].append(edge)
        holding = list({*self._heavy, *(edge.source for edge in self.exits if self.groups[edge] not in cut)})
        alive = set(holding)
        after: dict[int, list[int]] = {node: [] for node in self.members}
        for node in holding:
            for edge in before[node]:
                after[edge.source].append(node)
                if edge.source not in alive:
                    alive.add(edge.source)
                    holding.append(edge.source)
        counts = Counter({node: len(before[node]) for node in alive})
        dying = [node for node in alive if not counts[node]]
        for node in dying:
            alive.discard(node)
            counts.subtract(after[node])
            dying += [target for target in set(after[node]) if not counts[target]]
        if not alive:
            return [], alive
        # Every survivor has a surviving referrer, so walking backwards comes round.
        walked: dict[int, Edge] = {}
        node = min(alive)
        while node not in walked:
            walked[node] = next(edge for edge in before[node] if edge.source in alive)
            node = walked[node].source
        loop = [walked[node]]
        while loop[-1].source != node:
            loop.append(walked[loop[-1].source])
        return loop[::-1], alive

    def _price(self, edge: Edge) -> int:
        """How unlikely this reference is to be the mistake; 0 if no line of Python could drop it."""
        if edge.name.endswith("(packed)"):
            return 9
        if edge.name in _OF_EVERY_CLASS and edge.via in ("attribute", "closure"):
            return 0
        if not self.links.is_assignable(edge):
            return 40 if edge.via == "internal" and self.links.nodes[edge.source].label.role == "object" else 0
        owner = self.links.owner(edge.source)
        holder, target = self.links.nodes[owner].label, self.links.nodes[edge.target].label
        if holder.role == "class" and target.type == "member_descriptor":
            return 0
        if edge.name == "__traceback__" or holder.role == "class":
            return 45
        if edge.via in ("local", "native"):
            return 30 if edge.name in ("self", "cls") else 10
        if target.role == "function" or target.type == "partial":
            price = 11
        elif edge.via == "attribute" and target.type in ("list", "dict", "set", "tuple", "deque"):
            price = 14
        elif edge.via == "attribute":
            price = 12 if self.links.points_back(edge) else 14
        else:
            price = 15 if edge.via == "closure" else 16
        return price + (5 if edge.via == "attribute" and library_of(holder.file) else 0)
