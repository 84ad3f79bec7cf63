"""Finds the containers that hold many buffers in one capture, for a program that was over before a series was taken."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from letgo._graph.reachability import Reachability
from letgo._graph.tally import largest_pools, population, tally_of
from letgo._judge.policy import MIN_PILE_BYTES, MIN_PILE_ENTRIES
from letgo._model import facts
from letgo._model.observation import Observation
from letgo._model.series import Trend
from letgo._observe.heap.sites import Site, cause_of, observe_site

_MAX_PILES = 4


def observe_gathered(reach: Reachability) -> Iterator[Observation]:
    nodes, entries = reach.links.nodes, defaultdict[int, list[int]](list)
    for at, edge in reach.parent.items():
        if edge and edge.via in ("item", "value", "member") and at in reach.named and not nodes[edge.source].bound:
            entries[edge.source].append(at)
    containers = {at for at, found in entries.items() if population(nodes, found) >= MIN_PILE_ENTRIES}
    outermost = {at for at in containers if not any(edge.source in containers for edge in reach.path_to(at))}
    beneath = reach.beneath(outermost, list(filter(reach.named.__contains__, reach.links.having("buffer"))))
    tallies = {at: tally_of(nodes, beneath[at]) for at in outermost if at in beneath}
    for at in sorted(tallies, key=lambda at: -tallies[at].total())[:_MAX_PILES]:
        if (pools := largest_pools(tallies[at])) and pools.of(tallies[at]) >= MIN_PILE_BYTES:
            seen = observe_site(Site(reach, entries[at], beneath[at]), cause_of(reach, entries[at][-1]), pools, True)
            yield replace(seen, trend=Trend("lasting", 0, counted=False)).with_facts(facts.Gathered())
