"""Finds the slots that have more beneath them after each call."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from letgo._graph.reachability import Reachability
from letgo._graph.slots import Occupancy, Slots, attribute_tables, namesakes
from letgo._graph.tally import (
    FINALIZERS,
    HANDLES,
    OBJECTS,
    PoolSelection,
    Tally,
    largest_pools,
    object_bytes,
    population,
    tally_of,
    weight,
)
from letgo._judge import policy
from letgo._judge.policy import noise_rate
from letgo._model import facts
from letgo._model.graph import VIEW, Edge, Node
from letgo._model.observation import Observation
from letgo._model.series import Trend
from letgo._model.suspect import Reference
from letgo._observe.heap.heaps import Heaps
from letgo._observe.heap.renewal import renewal_facts
from letgo._observe.heap.sites import Cause, Site, are_plain_objects, cause_of, fingerprinted, observe_site
from letgo._observe.trend import trend_of

_MAX_CAUSES = 40


class Growth:
    def __init__(self, heaps: Heaps) -> None:
        self._heaps = heaps
        self.claimed: set[int] = set()  # nodes of the last compared capture that an observation accounts for
        if len(heaps.compared) > 1:
            first, last = (heaps.reaches[heaps.compared[at]].links for at in (0, -1))
            self._tables = attribute_tables(first, last)
            # A capture has no empty containers, and at a job's first step nothing has been added yet.
            early = (heaps.reaches[at].links for at in heaps.compared[:-1][:2])
            self._exact = frozenset().union(*map(namesakes, early)) & namesakes(last)
            self._slots = Slots({edge.name for edge in first.edges if edge.via == "value"}, self._tables, self._exact)
            self._places = [self._slots.place(heaps.reaches[at]) for at in heaps.compared]

    def observations(self) -> Iterator[Observation]:
        if len(self._heaps.compared) < 2:
            return
        last = self._places[-1]
        sites = self._sites()
        causes = {site: cause_of(last.reach, _example(last, site), self._tables, self._exact) for site in sites}
        beneath: dict[Cause, list[int]] = defaultdict(list)
        nearest: dict[int, int | None] = {-1: None}
        for number, slot in enumerate(self._slots.slots):  # parents come first
            nearest[number] = site = number if number in sites else nearest[slot.parent]
            if site is not None:
                beneath[causes[site]].append(number)
        totals = {cause: self._series(slots)[-1].total() for cause, slots in beneath.items()}
        pending = sorted(totals, key=lambda cause: -totals[cause])[:_MAX_CAUSES]
        entries = {cause: [at for s in sites if causes[s] == cause for at in last.members[s]] for cause in pending}
        names = fingerprinted(pending, self._exact)
        alone = {cause: self._observe(names[cause], entries[cause], beneath[cause]) for cause in pending}

        def is_cut_with(cause: Cause, other: Cause) -> bool:
            return (seen := alone[cause]) is not None and _shares_graph(seen, last.reach, entries[other])

        while pending:
            cause = pending.pop(0)
            seen = alone[cause]
            # Only a path through the shared part of a graph shows its other holder, and either may have that path.
            if seen and (
                joint := [other for other in pending if is_cut_with(cause, other) or is_cut_with(other, cause)]
            ):
                pending = [other for other in pending if other not in joint]
                slots = [slot for each in (cause, *joint) for slot in beneath[each]]
                shown = seen if is_cut_with(cause, joint[0]) else alone[joint[0]] or seen
                if whole := self._observe(names[cause], entries[cause], slots):
                    seen = replace(
                        whole, cut=shown.cut, suspect=replace(shown.suspect, fingerprint=whole.fingerprint)
                    ).with_freed(whole.bytes_freed)
            if seen:
                yield seen

    def _observe(self, cause: Cause, entries: Sequence[int], slots: Sequence[int]) -> Observation | None:
        last = self._places[-1]
        members = (node for slot in slots for node in last.members.get(slot, ()))
        held = [node for node in (*self._chain_ends(slots, last), *members) if weight(last.reach.links.nodes[node])]
        site = Site(last.reach, entries, held, self._link(slots, last))
        seen = self._measure(cause, self._series(slots), site, slots) if held else None
        if seen:
            self.claimed.update(held)
        return seen

    def _link(self, slots: Sequence[int], place: Occupancy) -> Edge | None:
        """Of a chain that the program links, and not autograd, the reference from one object to the next."""
        looped = (place.members[slot][0] for slot in slots if slot in self._slots.loops and slot in place.members)
        edges = filter(None, map(place.reach.parent.get, looped))
        return next(filter(place.reach.links.is_assignable, edges), None)

    def _arrays_gained(self, slots: Sequence[int]) -> int:
        before, after = (
            sum(
                node.members
                for slot in slots
                for at in place.members.get(slot, ())
                if (node := place.reach.links.nodes[at]).label.role == "array"
            )
            for place in self._places[-2:]
        )
        return max(0, after - before)

    def _entries_gained(self, site: Site) -> int:
        before, after = self._places[-2:]
        slots = {after.slot_of[entry] for entry in site.entries}
        return sum(after.population(slot) - before.population(slot) for slot in slots)

    def _viewed_bytes(self, slots: Sequence[int]) -> int:
        """The size of the arrays that the program kept, without the bases that they refer to."""
        last = self._places[-1]
        nodes, parent = last.reach.links.nodes, last.reach.parent
        arrays = (at for slot in slots for at in last.members.get(slot, ()) if nodes[at].label.role == "array")
        kept = (at for at in arrays if (edge := parent[at]) and nodes[edge.source].label.role != "array")
        return sum(nodes[at].size * nodes[at].members for at in kept)

    def _preallocated(self, site: Site) -> facts.Bounded | None:
        """A list that had its full length from the start, as `[None] * capacity` has, gains only until it is full."""
        nodes = site.reach.links.nodes
        holders = {nodes[edge.source] for entry in site.entries if (edge := site.reach.parent[entry]) is not None}
        first = {(node.address, node.size) for node in self._places[0].reach.links.nodes if node.label.type == "list"}
        if not holders or not all(node.label.type == "list" and (node.address, node.size) in first for node in holders):
            return None
        places, filled = sum(node.size * node.members for node in holders), population(nodes, site.entries)
        return facts.Bounded(places / filled) if self._entries_gained(site) > 0 and filled <= places else None

    def _series(self, slots: Sequence[int]) -> list[Tally]:
        series = []
        for place in self._places:
            series.append(Tally())
            for slot in slots:
                series[-1].update(place.weights.get(slot, ()))
            series[-1].update(tally_of(place.reach.links.nodes, self._chain_ends(slots, place)))
        return series

    def _chain_ends(self, slots: Sequence[int], place: Occupancy) -> list[int]:
        """Follow an extension's linked list out of these slots: its far end is placed under another path."""
        links, parent, inside = place.reach.links, place.reach.parent, set(slots)
        chained = [node for slot in slots for node in place.members.get(slot, ()) if _is_link(links.nodes[node])]
        ends: list[int] = []
        seen = set(chained)
        for group, is_end in (chained, False), (ends, True):
            for node in group:
                for edge in links.outgoing[node]:
                    if edge.target in seen or place.slot_of.get(edge.target, -1) in inside or edge.target not in parent:
                        continue
                    like = (
                        edge.via == "internal"
                        and links.nodes[edge.target].label.module == links.nodes[node].label.module
                    )
                    if like or (is_end and parent[edge.target] is edge):
                        seen.add(edge.target)
                        ends.append(edge.target)
        return ends

    def _sites(self) -> set[int]:
        """The slots to blame: above each that gained bytes in the last interval, the first that gained objects."""
        before, after = self._places[-2:]
        sites, least = set(), min(policy.MIN_OBJECT_RATE * self._heaps.lengths[-1], policy.MIN_OBJECT_BYTES)
        for slot, tally in after.weights.items():
            gain = tally - before.weights.get(slot, Tally())
            if not gain or (gain.keys() == {OBJECTS} and gain[OBJECTS] < least):
                continue
            way = [*self._slots.ancestry(slot)][::-1]
            more = (step for step in way if after.population(step) > before.population(step))
            sites.add(self._assignable(next(more, slot), after))
        return {site for site in sites if site in after.members}

    def _assignable(self, slot: int, place: Occupancy) -> int:
        """Back up to a reference that a line of Python makes: the head of a chain, or the holder of a tuple."""
        for step in self._slots.ancestry(slot):
            edge = place.reach.parent[place.members[step][-1]] if step in place.members else None
            if edge is None or (step not in self._slots.loops and place.reach.links.is_assignable(edge)):
                return step
        return slot

    def _are_new_objects(self, tallies: Sequence[Tally]) -> bool:
        """A holder also gains as others let go, or as it comes to share their strings and numbers."""
        before, after = (object_bytes(place.reach.links.nodes) for place in self._places[-2:])
        return after - before >= policy.MIN_NEW_OBJECT_SHARE * (tallies[-1][OBJECTS] - tallies[-2][OBJECTS])

    def _changed_hands(self, site: Site, pools: PoolSelection) -> bool:
        """Whether the buffers were all there at first, and no more memory is held than then."""
        first, last = self._places[0].reach, self._places[-1].reach
        old = {(node.address, node.size) for node in first.links.nodes if pools.holds(node)}
        held = (last.links.nodes[at] for at in site.held)
        # A crowd does not list its buffers, so only the totals can speak for it.
        if not all((node.address, node.size) in old for node in held if pools.holds(node) and node.members == 1):
            return False
        before, after = (pools.of(tally_of(reach.links.nodes, reach.parent)) for reach in (first, last))
        return after <= before

    def _measure(self, cause: Cause, tallies: list[Tally], site: Site, slots: Sequence[int]) -> Observation | None:
        gain = tallies[-1] - tallies[-2]
        if gain[OBJECTS] and not self._are_new_objects(tallies):
            del gain[OBJECTS]
        pools = largest_pools(gain, policy.MAX_OBJECT_RECORD_RATE * self._heaps.lengths[-1])
        measure = pools or PoolSelection("cpu", (FINALIZERS, HANDLES))
        series = self._heaps.series(map(measure.of, tallies))
        trend = trend_of(series, noise_rate(measure.libraries))
        if trend.state == "level" or (not pools and not trend.lasting):
            return None
        if pools and are_plain_objects(gain, pools) and not trend.lasting and gain[OBJECTS] < policy.MIN_OBJECT_BYTES:
            return None
        if pools and self._changed_hands(site, pools):
            return observe_site(site, cause, pools, grows=False).with_facts(facts.ChangedHands())
        bound = _bound(site) or self._preallocated(site)
        seen = observe_site(site, cause, measure, grows=trend.lasting and not bound).with_facts(bound)
        seen = replace(seen, series=series, trend=trend, suspect=replace(seen.suspect, recurs=True))
        if trend.lasting:
            counts = self._arrays_gained(slots), self._entries_gained(site)
            seen = seen.with_facts(facts.ObjectsGained(gain[FINALIZERS], gain[HANDLES], *counts))
        if trend.lasting and pools and (cut := seen.cut):
            earlier = [place.reach for place in self._places[:-1]]
            seen = seen.with_facts(*renewal_facts(site, cut.path, pools, earlier, series.sizes[-2]))
            if 0 < self._viewed_bytes(slots) < policy.MAX_VIEWED_SHARE * seen.bytes_held and _has_view(cut.path):
                seen = seen.with_facts(facts.MostlyOutOfView())
        if not pools:  # objects were counted: they have bytes only if native memory is found to be theirs
            seen = replace(seen.with_freed(None), bytes_held=0, series=None, trend=Trend("lasting", 0, trend.counted))
        return seen


def _shares_graph(seen: Observation, reach: Reachability, entries: Sequence[int]) -> bool:
    """Whether these entries lead into the autograd graph that was seen, which only cutting both frees."""
    others = seen.cut.other_paths if seen.cut and seen.cut.pattern == "graph" else ()
    return any(path[-1].target is reach.links.nodes[at] for path in others if path for at in entries)


def _has_view(path: Sequence[Reference]) -> bool:
    return any(reference.target.flags & VIEW for reference in path)


def _is_link(node: Node) -> bool:
    return node.label.role == "object" and node.label.module not in ("", "builtins", "collections")


def _bound(site: Site) -> facts.Bounded | None:
    links = site.reach.links
    holders = {edge.source for entry in site.entries if (edge := site.reach.parent[entry]) is not None}
    # An lru_cache refers to its keys itself, and again through a dict with the same bound.
    holders -= {edge.target for holder in holders for edge in links.outgoing[holder]}
    bounds = [links.nodes[holder].bound * links.nodes[holder].members for holder in holders]
    if not bounds or not all(bounds):
        return None
    # It has no length, but that dict has. If no key leads to a buffer, count the results.
    inner = [edge.target for holder in holders for edge in links.outgoing[holder]]
    kind = links.nodes[site.entries[-1]].label.type
    filled = (
        sum(links.nodes[holder].size * links.nodes[holder].members for holder in holders)
        or sum(links.nodes[at].size * links.nodes[at].members for at in inner if links.nodes[at].bound)
        or population(links.nodes, (at for at in inner if links.nodes[at].label.type == kind))
    )
    return facts.Bounded(max(1, sum(bounds) / max(1, filled)))


def _example(place: Occupancy, slot: int) -> int:
    """The member that names the slot. A bulk appears only once its holder is large, so it must not change the name."""
    members, nodes = place.members[slot], place.reach.links.nodes
    return next((at for at in reversed(members) if nodes[at].label.role != "objects"), members[-1])
