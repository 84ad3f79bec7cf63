"""`growth` and `unknown_holder` findings: slots with more beneath them after each call."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from letgo._graph.reachability import Reach
from letgo._graph.slots import Occupancy, Slots, attribute_tables
from letgo._graph.tally import FINALIZERS, HANDLES, Scale, Tally, scale_for, tally_of, weight
from letgo._model.graph import Node
from letgo._model.units import format_bytes
from letgo._observe.heap.sites import Site, cause_of, explain_site
from letgo._observe.lead import Lead, Rules
from letgo._observe.trend import Clock

_MAX_CAUSES = 40
_MOVED = "It gains buffers that were there before, which others let go of. The total does not rise."


class Growth:
    def __init__(self, reaches: Sequence[Reach], clock: Clock, rules: Rules) -> None:
        self._clock, self._rules = clock, rules
        self.claimed: set[int] = set()  # nodes of the last capture that a lead accounts for
        if len(clock.positions) > 1:
            first, last = (reaches[clock.positions[at]].links for at in (0, -1))
            self._tables = attribute_tables(first, last)
            self._slots = Slots({edge.name for edge in first.edges if edge.via == "value"}, self._tables)
            self._places = {at: self._slots.place(reaches[at]) for at in clock.positions}

    def leads(self) -> Iterator[Lead]:
        if len(self._clock.positions) < 2:
            return
        last = self._places[self._clock.positions[-1]]
        sites = self._sites()
        causes = {site: cause_of(last.reach, last.members[site][-1], self._tables) for site in sites}
        beneath: dict[tuple[str, ...], list[int]] = defaultdict(list)
        nearest: dict[int, int | None] = {-1: None}
        for number, slot in enumerate(self._slots.slots):  # parents come first
            nearest[number] = site = number if number in sites else nearest[slot.parent]
            if site is not None:
                beneath[causes[site]].append(number)
        series = {cause: self._series(slots) for cause, slots in beneath.items()}
        for cause in sorted(series, key=lambda cause: -series[cause][-1].total())[:_MAX_CAUSES]:
            entries = [node for site in sites if causes[site] == cause for node in last.members[site]]
            nodes = last.reach.links.nodes
            members = (node for slot in beneath[cause] for node in last.members.get(slot, ()))
            held = [node for node in (*self._chain_ends(beneath[cause], last), *members) if weight(nodes[node])]
            if held and (lead := self._judge(cause, series[cause], Site(last.reach, entries, held))):
                self.claimed.update(held)
                yield replace(lead, arrays=self._arrays_gained(beneath[cause]))

    def _arrays_gained(self, slots: Sequence[int]) -> int:
        before, after = (
            sum(
                place.reach.links.nodes[at].label.role == "array"
                for slot in slots
                for at in place.members.get(slot, ())
            )
            for place in (self._places[position] for position in self._clock.positions[-2:])
        )
        return max(0, after - before)

    def _series(self, slots: Sequence[int]) -> list[Tally]:
        series = []
        for place in self._places.values():
            series.append(Tally())
            for slot in slots:
                series[-1].update(place.weights.get(slot, ()))
            series[-1].update(tally_of(place.reach.links.nodes, self._chain_ends(slots, place)))
        return series

    def _chain_ends(self, slots: Sequence[int], place: Occupancy) -> list[int]:
        """The rest of an extension's chain that starts in these slots, whose other end has a shorter path."""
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
        """For each slot that gained weight in the last interval, the first on the way to it with more objects."""
        before, after = (self._places[at] for at in self._clock.positions[-2:])
        sites = set()
        for slot, tally in after.weights.items():
            if not tally - before.weights.get(slot, Tally()):
                continue
            way = [*self._slots.ancestry(slot)][::-1]
            more = (step for step in way if len(after.members.get(step, ())) > len(before.members.get(step, ())))
            sites.add(self._assignable(next(more, slot), after))
        return {site for site in sites if site in after.members}

    def _assignable(self, slot: int, place: Occupancy) -> int:
        """Back up to a reference that a line of Python makes: the head of a chain, or the holder of a tuple."""
        for step in self._slots.ancestry(slot):
            edge = place.reach.parent[place.members[step][-1]] if step in place.members else None
            if edge is None or (step not in self._slots.loops and place.reach.links.is_assignable(edge)):
                return step
        return slot

    def _changed_hands(self, site: Site, scale: Scale) -> bool:
        """Whether the buffers were all there at first, and no more memory is held than then."""
        first, last = (self._places[self._clock.positions[at]].reach for at in (0, -1))
        old = {(node.address, node.size) for node in first.links.nodes if scale.holds(node)}
        held = (last.links.nodes[at] for at in site.held)
        if not all((node.address, node.size) in old for node in held if scale.holds(node)):
            return False
        before, after = (scale.of(tally_of(reach.links.nodes, reach.parent)) for reach in (first, last))
        return after <= before

    def _judge(self, cause: tuple[str, ...], series: list[Tally], site: Site) -> Lead | None:
        clock, rules = self._clock, self._rules
        gain = series[-1] - series[-2]
        scale = scale_for(gain)
        measure = scale or Scale("cpu", (FINALIZERS, HANDLES))
        values = [measure.of(tally) for tally in series]
        gains = [after - before for before, after in pairwise(values)]
        trend = clock.trend_of_gains(gains, scale.floor if scale else 0)
        if trend.state == "level" or (not scale and trend.state != "lasting"):
            return None
        room = _room(site)
        if scale and self._changed_hands(site, scale):
            return explain_site(site, cause, scale, grows=False).with_finding(unit=rules.unit, details=(_MOVED,))
        lasts = trend.state == "lasting" and not room
        lead = explain_site(site, cause, measure, grows=lasts)
        lead = replace(lead, suspect=replace(lead.suspect, recurs=True), room=room, unsettled=not lasts and not room)
        if trend.state == "lasting":
            lead = replace(lead, gains=tuple(gains), finalizers=gain[FINALIZERS], handles=gain[HANDLES])
        if not scale:
            return lead.with_finding(bytes_held=0, bytes_freed_by_cut=None, unit=rules.unit)
        details = lead.finding.details
        if room:
            details += (level_note(values[-1], room),)
        elif not lasts:
            details += (f"It rose by {format_bytes(gains[-1])} between the last two captures, but not steadily.",)
        rate = trend.rate if lasts and clock.counted else None
        # Nobody means to keep an autograd graph, however small.
        slight = trend.rate <= rules.slight and not lead.through_native and lead.finding.kind != "unknown_holder"
        if slight and lasts:
            details += (slight_note(rules),)
        error = lasts and not slight and rules.is_error(trend.rate)
        lead = lead.with_finding(severity="error" if error else "note", bytes_per_call=rate, unit=rules.unit)
        unsettled = not slight and (lead.unsettled or (lasts and rules.too_short))
        return replace(lead.with_finding(details=details), unsettled=unsettled)


def _is_link(node: Node) -> bool:
    return node.label.role == "object" and node.label.module not in ("", "builtins", "collections")


def slight_note(rules: Rules) -> str:
    return f"Up to {format_bytes(rules.slight)} per {rules.unit} is taken for a record of results."


def level_note(held: int, room: int) -> str:
    return f"The container is bounded: it will level off at {format_bytes(held * room // 1000)}."


def _room(site: Site) -> int:
    """How many times its present contents a bounded container will hold, in thousandths; 0 if it has no bound."""
    links = site.reach.links
    holders = {edge.source for entry in site.entries if (edge := site.reach.parent[entry]) is not None}
    bounds = [links.nodes[holder].bound for holder in holders]
    if not bounds or not all(bounds):
        return 0
    # An lru_cache refers to a key and a result for each entry; its dict has the true count.
    inner = [links.nodes[e.target] for holder in holders for e in links.outgoing[holder] if links.nodes[e.target].bound]
    filled = (
        sum(links.nodes[holder].size for holder in holders) or sum(node.size for node in inner) or len(site.entries)
    )
    return max(1000, 1000 * sum(bounds) // filled)
