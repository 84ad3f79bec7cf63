"""Finds garbage that holds buffers, and the references to cut."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from letgo._graph.cuts import GarbageCycle, ReferenceGroup
from letgo._graph.garbage import Cause, Garbage, Pile
from letgo._graph.tally import FINALIZERS, HANDLES, PoolSelection, Tally, largest_pools, tally_of
from letgo._judge.policy import MIN_LIKE_CYCLES
from letgo._model import facts
from letgo._model.capture import Capture
from letgo._model.graph import Edge
from letgo._model.observation import Cut, Observation, Uncollectable
from letgo._model.report import fingerprint
from letgo._model.series import Trend
from letgo._model.suspect import Suspect
from letgo._observe.heap.heaps import Heaps
from letgo._observe.heap.patterns import loop_pattern
from letgo._observe.heap.sites import are_plain_objects

_MAX_CAUSES, _MAX_LOOPS = 40, 6


def observe_cycles(heaps: Heaps, with_handles: bool) -> Iterator[Observation]:
    """`with_handles` adds cycles that hold no buffer, but objects that may own native memory."""
    cuts: dict[frozenset[ReferenceGroup], Cause] = {}
    garbage = [Garbage(reach, cuts, with_handles) for reach in heaps.reaches]
    separate_causes(garbage)
    sizes = {cause: pile.tally.total() for each in garbage for cause, pile in each.piles.items()}
    for cause in sorted(sizes, key=lambda cause: -sizes[cause])[:_MAX_CAUSES]:
        if seen := _observe(cause, heaps, garbage):
            yield seen


def separate_causes(garbage: Sequence[Garbage]) -> None:
    """Where a loop that leaks by itself also pins another, each is a finding of its own."""
    causes = sorted({cause for each in garbage for cause in each.piles}, key=lambda cause: (len(cause), sorted(cause)))
    for at, cause in enumerate(causes[: _MAX_CAUSES * 4]):
        rest = cause
        for smaller in causes[:at]:
            if smaller < rest:
                rest -= smaller
        for each in garbage if rest != cause else ():
            if cause in each.piles:
                each.piles.setdefault(rest, Pile(each.reach)).absorb(each.piles.pop(cause))


def _gains(cause: Cause, captures: Sequence[Capture], garbage: Sequence[Garbage]) -> list[Tally]:
    """For each capture, the garbage that was made since the capture before it."""
    piles = [each.piles.get(cause) or Pile(each.reach) for each in garbage]
    gains = [Tally() if captures[0].reason == "baseline" else piles[0].tally]
    for (earlier, old), (later, new) in pairwise(zip(captures, piles, strict=True)):
        # Young collections are not counted, but the counters see what they free.
        is_swept = new.tally != old.tally and 0 < old.tally.total() <= _swept(later) - _swept(earlier)
        left = old.stuck if later.collected or is_swept else old.tally
        gains.append(Tally() if later.reason == "baseline" else new.tally - left)
    return gains


def _swept(capture: Capture) -> int:
    return sum(capture.job_state.swept.values()) if capture.job_state else 0


def _observe(cause: Cause, heaps: Heaps, garbage: Sequence[Garbage]) -> Observation | None:
    gains = _gains(cause, heaps.captures, garbage)
    total = sum(gains, Tally())
    if not total:
        return None
    pools = largest_pools(total)
    measure = pools or PoolSelection("cpu", (FINALIZERS, HANDLES))
    piles = [(each.piles[cause], each) for each in garbage if cause in each.piles]
    pile, scene = max(reversed(piles), key=lambda pair: measure.of(pair[0].tally))
    held = min(pools.of(pile.tally), pools.of(total)) if pools else 0  # some may be older than the baseline
    seen = observe_pile(cause, pile, scene, measure, held)
    spans = [sum(gains[span], Tally()) for span in heaps.spans()]
    series = heaps.running_total(pools.of(span) if pools else 0 for span in spans)
    seen = replace(seen, series=series if heaps.shows_change else None)
    gained_again = sum(1 for gain in gains if measure.of(gain)) > 1
    if not ((gained_again and _is_made_again(cause, heaps, garbage)) or _has_many(cause, heaps, garbage, scene)):
        return seen
    rate = round(series.sizes[-1] / sum(series.lengths)) if heaps.counted and spans else 0
    seen = replace(seen, trend=Trend("lasting", rate, heaps.counted), suspect=replace(seen.suspect, recurs=True))
    return seen.with_facts(facts.ObjectsGained(spans[-1][FINALIZERS], spans[-1][HANDLES]) if spans else None)


def _is_made_again(cause: Cause, heaps: Heaps, garbage: Sequence[Garbage]) -> bool:
    """Whether there was more than one loop. A single one also gains bytes, as the frames that it pins return."""
    loops = {
        min(each.reach.links.nodes[node].address for node in cycle.members)
        for each in garbage
        if cause in each.piles
        for cycle, cut in each.cycles
        if cut & cause
    }
    return len(loops) > 1 or any(capture.collected for capture in heaps.captures)


def _has_many(cause: Cause, heaps: Heaps, garbage: Sequence[Garbage], scene: Garbage) -> bool:
    """Where there are no calls to compare, many like loops show that it recurs."""
    now, at_first = (each.count_cycles(cause) for each in (scene, garbage[0]))
    if heaps.captures[0].reason == "baseline":
        return heaps.one_block and now - at_first >= MIN_LIKE_CYCLES
    return not heaps.from_start and now >= MIN_LIKE_CYCLES


def fingerprint_of(cause: Cause) -> str:
    return fingerprint("cycle", *(part for group in sorted(cause) for part in group))


def observe_pile(cause: Cause, pile: Pile, scene: Garbage, pools: PoolSelection, held: int) -> Observation:
    """One example of the cause: its loops, the path from them to the largest thing held, and the checked cut."""
    links = pile.reach.links
    cut = scene.edges_of(cause)
    example = max(pile.held, key=lambda node: (pools.holds(links.nodes[node]), links.nodes[node].size, node))
    above = scene.leading_to({example})
    cycles = [cycle for cycle, own in scene.cycles if own & cause and not above.isdisjoint(cycle.members)]
    marked: dict[ReferenceGroup, Edge] = {}
    loops: list[list[Edge]] = []
    for cycle in reversed(cycles):
        for edge in (*cycle.inner, *cycle.exits):
            if cycle.groups[edge] in cause and marked.setdefault(cycle.groups[edge], edge) is edge:
                loops.append(_loop_through(cycle, edge))
    loops = loops[:_MAX_LOOPS]
    members = [edge.source for edge in loops[0]] if loops else []
    way_out = [] if example in members else links.shortest_path(members, {example}, above)
    marks = {*marked.values(), *(edge for edge in way_out if edge in cut and not set(cut) & set(loops[0]))}
    if loops:
        loops[0], way_out = _from_holder(loops[0], way_out, example)
    rounds = tuple(links.references(loop, marks) for loop in loops)
    path = links.references(way_out, marks)
    points_back = any(links.points_back(edge) for loop in loops[:1] for edge in loop if edge in marks)
    stuck = ""
    if pools.of(pile.stuck) * 2 > pools.of(pile.tally):
        stuck = max((pile.reach.why_stuck(cycle.members) for cycle in cycles), default="") or "native"
    name = fingerprint_of(cause)
    freed = min(held, pools.of(tally_of(links.nodes, links.freed_by(cut)))) if held else None
    pattern, variable = loop_pattern(rounds, path, points_back) if rounds else ("", "")
    visible = loops and not any(edge.hidden for edge in loops[0])
    types = tuple(links.nodes[edge.source].label.type for edge in loops[0]) if visible else ()
    return Observation(
        name,
        pools.device,
        held,
        "cycle",
        cut=Cut(path, rounds, None, pattern, variable, bytes_freed=freed),
        suspect=Suspect(name, "loop", path, rounds, loop_types=types),
    ).with_facts(
        facts.Buffers(pools.libraries),
        facts.PlainObjects() if are_plain_objects(pile.tally, pools) else None,
        Uncollectable(stuck) if stuck else None,
        facts.ThroughNative() if any(reference.holder.label.role == "autograd" for reference in path) else None,
    )


def _loop_through(cycle: GarbageCycle, edge: Edge) -> list[Edge]:
    links = cycle.links
    if edge.target not in cycle.members:
        owner = links.owner(edge.source)
        start = owner if owner in cycle.members else edge.source
        return links.shortest_path([start], {start}, cycle.members)
    loop = (
        [edge]
        if edge.target == edge.source
        else [edge, *links.shortest_path([edge.target], {edge.source}, cycle.members)]
    )
    while loop[-1].via == "plumbing" and any(step.via != "plumbing" for step in loop):
        loop.insert(0, loop.pop())
    return loop


def _from_holder(loop: list[Edge], way_out: list[Edge], example: int) -> tuple[list[Edge], list[Edge]]:
    """Start the loop, and the way out of it, at the object that holds both."""
    at = next(at for at, edge in enumerate(loop) if edge.source == (way_out[0].source if way_out else example))
    loop = loop[at:] + loop[:at]
    for _ in loop:
        if loop[-1].via != "plumbing":
            break
        loop.insert(0, loop.pop())
        way_out = [loop[0], *way_out] if way_out else []
    return loop, way_out
