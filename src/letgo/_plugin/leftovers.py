"""What tests left behind in a capture, cause by cause."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from letgo._graph.garbage import Garbage
from letgo._graph.reachability import Reachability
from letgo._graph.tally import OBJECTS, PoolSelection, largest_pools, tally_of
from letgo._judge.policy import MIN_LIBRARY_OBJECT_BYTES, noise_rate
from letgo._model.graph import NEW
from letgo._model.observation import Observation
from letgo._observe.heap.cycles import fingerprint_of, observe_pile, separate_causes
from letgo._observe.heap.retained import sites_of
from letgo._observe.heap.sites import observe_site
from letgo._observe.suite import keeps_growing
from letgo._plugin.births import Key, key_of


@dataclass(frozen=True)
class Leftover:
    seen: Observation
    buffers: frozenset[tuple[Key, int]]  # each with the test that made it
    bounded: bool = False  # its container will level off
    parts: tuple[str, ...] = ()  # of a cycle: a fingerprint for each reference in its cut

    @property
    def may_leak(self) -> bool:
        return self.seen.holder == "cycle" or self.seen.grows

    def joined(self, other: "Leftover") -> "Leftover":
        """The larger serves as the example."""
        example = max(self.seen, other.seen, key=lambda seen: seen.bytes_held)
        return replace(self, seen=example, buffers=self.buffers | other.buffers)

    def by_test(self) -> Counter[int]:
        sizes: Counter[int] = Counter()
        for (_, _, size), test in self.buffers:
            sizes[test] += size
        return sizes


def in_cycles(reach: Reachability, makers: Mapping[Key, int]) -> Iterator[Leftover]:
    garbage = Garbage(reach, {}, with_handles=False)
    separate_causes([garbage])
    for cause, pile in garbage.piles.items():
        pools, made = _made(reach, pile.held, makers)
        if pools:
            seen = observe_pile(cause, replace(pile, held=list(made)), garbage, pools, pools.of(pile.tally))
            parts = tuple(fingerprint_of(frozenset({group})) for group in sorted(cause))
            yield replace(_leftover(seen, reach, made), parts=parts)


def still_held(reach: Reachability, makers: Mapping[Key, int]) -> Iterator[Leftover]:
    nodes = reach.links.nodes
    dated = {at: makers[key] for at in reach.parent if (key := key_of(nodes[at])) in makers}
    # A container that several tests filled is the holder, although the first of them made it.
    new = {at for at, node in enumerate(nodes) if node.flags & NEW} - _shared(reach, dated)
    for cause, site in sites_of(reach, dated, new).items():
        pools, made = _made(reach, site.held, makers, ("buffer", "objects"))
        if pools:
            bounded = any(nodes[edge.source].bound for edge in reach.path_to(next(iter(made))))
            grows = keeps_growing(len(set(made.values())), bounded)
            yield replace(_leftover(observe_site(site, cause, pools, grows), reach, made), bounded=bounded)


def _made(
    reach: Reachability, held: Collection[int], makers: Mapping[Key, int], roles: Collection[str] = ("buffer",)
) -> tuple[PoolSelection | None, dict[int, int]]:
    """The buffers that tests made, on the device that has most of them. No selection if they are too small to count."""
    nodes = reach.links.nodes
    made = {at: makers[key] for at in held if nodes[at].label.role in roles and (key := key_of(nodes[at])) in makers}
    tally = tally_of(nodes, made)
    if tally[OBJECTS] < MIN_LIBRARY_OBJECT_BYTES:
        del tally[OBJECTS]
    pools = largest_pools(tally)
    if pools is None or pools.of(tally) < noise_rate(pools.libraries):
        return None, {}
    return pools, {at: test for at, test in made.items() if pools.holds(nodes[at])}


def _leftover(seen: Observation, reach: Reachability, made: Mapping[int, int]) -> Leftover:
    return Leftover(seen, frozenset((key_of(reach.links.nodes[at]), test) for at, test in made.items()))


def _shared(reach: Reachability, dated: Mapping[int, int]) -> set[int]:
    """The nodes that have the buffers of more than one test beneath them."""
    beneath, shared = dict(dated), set()
    for at, edge in reversed(reach.parent.items()):
        if edge is not None and at in beneath:
            differs = beneath.setdefault(edge.source, beneath[at]) != beneath[at]
            if differs or at in shared:
                shared.add(edge.source)
    return shared
