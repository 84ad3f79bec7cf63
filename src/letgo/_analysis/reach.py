"""Who holds each node: a named root, something unseen, or only a loop. Of many paths, the one a person would name."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from heapq import heappop, heappush

from letgo._analysis.components import is_loop, strong_components
from letgo._analysis.links import Links
from letgo._model.graph import FROZEN, NATIVE_HELD, OWN, REGISTRY, ROOT_ROLES, Edge, Node
from letgo._model.places import library_of

# A path through a bounded container is the last resort, since a leak may hold the same objects.
_BOUNDED = 1000
_COSTS = {"plumbing": 0, "storage": 0, "key": 3, "field": 2, "internal": 2, "native": 2}
_library_of = cache(library_of)


class Reach:
    def __init__(self, links: Links, without: Collection[Edge] = ()) -> None:
        self.links, self._without = links, without
        nodes = links.nodes
        self.parent: dict[int, Edge | None] = {}  # in order of distance: parents come first
        self.garbage: set[int] = set()
        self._spread((_root_cost(node), at) for at, node in enumerate(nodes) if node.label.role in ROOT_ROLES)
        self.named = set(self.parent)
        unreached = [at for at in range(len(nodes)) if at not in self.parent]
        self._spread_from(at for at in unreached if nodes[at].excess and not nodes[at].flags & NATIVE_HELD)
        # What C++ holds may be held by an unseen part of the garbage, so loops have the first claim on it.
        self.garbage_components: list[list[int]] = []
        for component in strong_components(links, {at: None for at in unreached if at not in self.parent}):
            fed = any(edge.source in self.garbage for edge in links.incoming[component[0]])
            if (fed and not self._is_lent(component[0])) or is_loop(links, component):
                self.garbage.update(component)
                self.garbage_components.append(component)
        self._spread_from(at for at in unreached if at not in self.parent and at not in self.garbage)

    @cached_property
    def collectable(self) -> set[int]:
        """The garbage that gc.collect() frees."""
        stuck: set[int] = set()
        for component in self.garbage_components:
            fed = any(edge.source in stuck for node in component for edge in self.links.incoming[node])
            if fed or (is_loop(self.links, component) and self.why_stuck(set(component))):
                stuck.update(component)
        return self.garbage - stuck

    def why_stuck(self, loop: Collection[int]) -> str:
        """Why the collector cannot free this loop: "frozen", "native", or "" if it can."""
        if any(self.links.nodes[node].flags & FROZEN for node in loop):
            return "frozen"
        hidden = any(edge.hidden and edge.target in loop for node in loop for edge in self.links.outgoing[node])
        return "native" if hidden else ""

    def path_to(self, node: int) -> list[Edge]:
        path = []
        while (edge := self.parent[node]) is not None:
            path.append(edge)
            node = edge.source
        return path[::-1]

    def _is_lent(self, node: int) -> bool:
        """A buffer that C++ holds and many dead arrays look into, such as a gradient bucket, is not theirs."""
        held = self.links.nodes[node]
        return held.label.role == "buffer" and held.excess > 0 and len(self.links.incoming[node]) > 8

    def _spread_from(self, candidates: Iterable[int]) -> None:
        """Take as roots first those that nothing refers to, and then those that these do not reach."""
        rest = list(candidates)
        if rest:
            self._spread((0, at) for at in rest if not self.links.incoming[at])
            for at in sorted(rest, key=lambda at: not self.links.nodes[at].excess):
                if at not in self.parent:
                    self._spread([(0, at)])

    def _spread(self, roots: Iterable[tuple[int, int]]) -> None:
        nodes, outgoing, parent, without = self.links.nodes, self.links.outgoing, self.parent, self._without
        garbage = self.garbage
        waiting: dict[int, list[tuple[int, Edge | None]]] = defaultdict(list)
        for cost, root in roots:
            waiting[cost].append((root, None))
        starts = {root for level in waiting.values() for root, _ in level}
        costs = sorted(waiting)
        while costs:
            cost = heappop(costs)
            for node, via in waiting[cost]:
                if node in parent or node in garbage or (via is not None and node in starts):
                    continue
                parent[node] = via
                holder = nodes[node]
                toll = cost + (_BOUNDED if holder.bound else -1 if holder.flags & REGISTRY else 0)
                for edge in outgoing[node]:
                    if edge.target not in parent and not (without and edge in without):
                        further = max(cost, toll + _COSTS.get(edge.via, 1))
                        if further not in waiting:
                            heappush(costs, further)
                        waiting[further].append((edge.target, edge))
            del waiting[cost]


def _root_cost(node: Node) -> int:
    if node.flags & OWN:
        return 50
    if node.label.role == "root":
        return 4
    return (3 if _library_of(node.label.file) or node.label.module == "sys" else 0) + (node.label.role == "running")
