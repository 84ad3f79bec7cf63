"""Who holds each node: a named root, something unseen, or only a loop. Of many paths, the one a person would name."""

from collections.abc import Collection, Iterable
from functools import cache, cached_property
from itertools import filterfalse

from letgo._graph.components import is_loop, strong_components
from letgo._graph.index import GraphIndex
from letgo._model import _graph
from letgo._model.graph import FROZEN, NATIVE_HELD, OWN, REGISTRY, ROOT_ROLES, Edge, Node
from letgo._model.places import library_of

# A path through a bounded container is the last resort, since a leak may hold the same objects.
_BOUNDED = 1000
_COSTS = {"plumbing": 0, "storage": 0, "key": 3, "field": 2, "internal": 2, "native": 2}
_PRICES = _COSTS, _BOUNDED, REGISTRY
_MAX_OWN_VIEWS = 8  # of one buffer, that a piece of garbage is taken to have made itself
_library_of = cache(library_of)


class Reachability:
    def __init__(self, links: GraphIndex, without: Collection[Edge] = (), passing: Collection[int] = ()) -> None:
        """The `passing` roots hold only what no other root does."""
        self.links, self._without = links, frozenset(without)
        nodes = links.nodes
        self.parent: dict[int, Edge | None] = {}  # in order of distance: parents come first
        self.garbage: set[int] = set()
        self._spread({at: _root_cost(nodes[at], at in passing) for at in links.having(*ROOT_ROLES)})
        self.named = set(self.parent)
        unreached = list(filterfalse(self.parent.__contains__, range(len(nodes))))
        self._spread_from(at for at in unreached if nodes[at].excess and not nodes[at].flags & NATIVE_HELD)
        # Find garbage before what C++ holds, since that C++ object may itself be part of the garbage.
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

    def beneath(self, heads: set[int], wanted: list[int]) -> dict[int, list[int]]:
        """Group the wanted nodes by the last of `heads`, or else the root, on the path to each."""
        return _graph.beneath(self.links.nodes, self.parent, heads, wanted)

    def _is_lent(self, node: int) -> bool:
        """Whether C++ owns the buffer and the dead arrays are only views of it, as of a gradient bucket."""
        held = self.links.nodes[node]
        return held.label.role == "buffer" and held.excess > 0 and len(self.links.incoming[node]) > _MAX_OWN_VIEWS

    def _spread_from(self, candidates: Iterable[int]) -> None:
        """Make roots of the candidates: first those with no referrer, then any that are still unreached."""
        rest = list(candidates)
        if rest:
            self._spread({at: 0 for at in rest if not self.links.incoming[at]})
            for at in sorted(rest, key=lambda at: not self.links.nodes[at].excess):
                if at not in self.parent:
                    self._spread({at: 0})

    def _spread(self, roots: dict[int, int]) -> None:
        """Give each node that these roots reach its cheapest path. The values are the roots' own costs."""
        links = self.links
        _graph.spread(links.nodes, links.outgoing, roots, self.parent, self.garbage, self._without, _PRICES)


def _root_cost(node: Node, is_passing: bool) -> int:
    if node.flags & OWN:
        return 50
    if is_passing:
        return 25
    if node.label.role == "root":
        return 4
    return (3 if _library_of(node.label.file) or node.label.module == "sys" else 0) + (node.label.role == "running")
