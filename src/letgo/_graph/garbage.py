"""Sorts one capture's garbage by cause: the references that must go for it to be freed."""

from dataclasses import dataclass, field

from letgo._graph.components import is_loop
from letgo._graph.cuts import GarbageCycle, ReferenceGroup
from letgo._graph.reachability import Reachability
from letgo._graph.tally import FINALIZERS, HANDLES, Tally, weight
from letgo._model.graph import Edge

Cause = frozenset[ReferenceGroup]


@dataclass
class Pile:
    """The garbage of one cause."""

    reach: Reachability
    held: list[int] = field(default_factory=list)  # the nodes that weigh something
    tally: Tally = field(default_factory=Tally)
    stuck: Tally = field(default_factory=Tally)  # of the tally, what no collection frees

    def absorb(self, other: "Pile") -> None:
        self.held += other.held
        self.tally += other.tally
        self.stuck += other.stuck


class Garbage:
    def __init__(self, reach: Reachability, cuts: dict[frozenset[ReferenceGroup], Cause], with_handles: bool) -> None:
        """`cuts` remembers the cut of each kind of cycle, since a leak makes the same one again and again."""
        self.reach, links = reach, reach.links
        self.piles: dict[Cause, Pile] = {}
        self.cycles: list[tuple[GarbageCycle, Cause]] = []
        weights = {node: found for node in reach.garbage if (found := weight(links.nodes[node]))}
        heavy = {node for node, (pool, _) in weights.items() if with_handles or pool not in (FINALIZERS, HANDLES)}
        self.useful = self.leading_to(heavy)
        state: dict[int, Cause] = {}
        for component in reach.garbage_components:
            if component[0] not in self.useful:
                continue
            above = {state[e.source] for node in component for e in links.incoming[node] if e.source in state}
            cause = Cause().union(*above)
            if is_loop(links, component):
                cycle = GarbageCycle(links, component, self.useful, heavy)
                signature = cycle.signature
                if signature not in cuts:
                    cuts[signature] = cycle.cheapest_cut()
                self.cycles.append((cycle, cuts[signature]))
                cause |= cuts[signature]
            for node in component:
                state[node] = cause
                if node in heavy:
                    pile = self.piles.setdefault(cause, Pile(reach))
                    pool, size = weights[node]
                    pile.held.append(node)
                    pile.tally[pool] += size
                    pile.stuck[pool] += size * (node not in reach.collectable)

    def leading_to(self, heavy: set[int]) -> set[int]:
        useful, queue = set(heavy), list(heavy)
        for node in queue:
            for edge in self.reach.links.incoming[node]:
                if edge.source in self.reach.garbage and edge.source not in useful:
                    useful.add(edge.source)
                    queue.append(edge.source)
        return useful

    def count_cycles(self, cause: Cause) -> int:
        nodes = self.reach.links.nodes
        return sum(min(nodes[at].members for at in cycle.members) for cycle, cut in self.cycles if cut & cause)

    def edges_of(self, cause: Cause) -> list[Edge]:
        """Every reference in this capture that the cut removes."""
        cycles = (cycle for cycle, cut in self.cycles if cut & cause)
        return [edge for cycle in cycles for edge in (*cycle.inner, *cycle.exits) if cycle.groups[edge] in cause]
