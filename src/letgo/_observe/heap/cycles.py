"""`cycle` findings: garbage that holds buffers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from letgo._catalogue.fixes import FROZEN
from letgo._catalogue.known_leaks import known_leak
from letgo._graph.cuts import Knot, Strand
from letgo._graph.garbage import Cause, Garbage, Pile
from letgo._graph.reachability import Reach
from letgo._graph.tally import FINALIZERS, HANDLES, Scale, Tally, scale_for, tally_of
from letgo._model.capture import Capture
from letgo._model.graph import Edge
from letgo._model.report import Finding, Hop, fingerprint
from letgo._model.suspect import Reference, Suspect
from letgo._model.units import MIB
from letgo._observe.heap.paths import hops
from letgo._observe.heap.patterns import fix_for_loop
from letgo._observe.lead import Lead, Rules
from letgo._observe.trend import Clock

ONE_OFF_BYTES = MIB
KNOWN_ONE_OFF_BYTES = 256 * MIB
_MAX_CAUSES, _MAX_LOOPS = 40, 6
_SUMMARIES = {
    "": "in a cycle that only gc.collect() frees",
    "frozen": "in a frozen cycle that not even gc.collect() frees",
    "native": "in a cycle through native code that not even gc.collect() frees",
}


def find_cycles(
    captures: Sequence[Capture], reaches: Sequence[Reach], clock: Clock, rules: Rules, with_handles: bool
) -> Iterator[Lead]:
    cuts: dict[frozenset[Strand], Cause] = {}
    garbage = [Garbage(reach, cuts, with_handles) for reach in reaches]
    separate_causes(garbage)
    sizes = {cause: pile.tally.total() for each in garbage for cause, pile in each.piles.items()}
    for cause in sorted(sizes, key=lambda cause: -sizes[cause])[:_MAX_CAUSES]:
        if lead := _judge(cause, captures, garbage, clock, rules):
            yield lead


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
    """The garbage made before each capture, and since the one before it."""
    gains, left = [], Tally()
    for at, (capture, each) in enumerate(zip(captures, garbage, strict=True)):
        pile = each.piles.get(cause) or Pile(each.reach)
        gains.append(Tally() if capture.reason == "baseline" else pile.tally - left)
        left = pile.stuck if captures[at + 1 :] and captures[at + 1].collected else pile.tally
    return gains


def _judge(
    cause: Cause, captures: Sequence[Capture], garbage: Sequence[Garbage], clock: Clock, rules: Rules
) -> Lead | None:
    gains = _gains(cause, captures, garbage)
    total = sum(gains, Tally())
    if not total:
        return None
    scale = scale_for(total)
    measure = scale or Scale("cpu", (FINALIZERS, HANDLES))
    piles = [(each.piles[cause], each) for each in garbage if cause in each.piles]
    pile, scene = max(reversed(piles), key=lambda pair: measure.of(pair[0].tally))
    spans = [sum(gains[before + 1 : after + 1], Tally()) for before, after in pairwise(clock.positions)]
    instances = sum(1 for _, cut in scene.knots if cut & cause)
    if captures[0].reason == "baseline":
        instances -= sum(1 for _, cut in garbage[0].knots if cut & cause)
    # Without calls to count, many like loops show that it recurs.
    uncounted = captures[0].reason != "baseline" or rules.complete
    # One loop holds more as the frames that it pins return, without having been made again.
    loops = {
        min(each.reach.links.nodes[node].address for node in knot.members)
        for _, each in piles
        for knot, cut in each.knots
        if cut & cause
    }
    made_again = len(loops) > 1 or any(capture.collected for capture in captures)
    recurs = (made_again and sum(1 for gain in gains if measure.of(gain)) > 1) or (uncounted and instances > 3)
    rate = None
    if recurs and scale and clock.counted and spans:
        rate = round(sum(map(scale.of, spans)) / sum(clock.calls)) or None
    held = min(scale.of(pile.tally), scale.of(total)) if scale else 0  # some may be older than the baseline
    lead = explain_pile(cause, pile, scene, measure, held)
    if recurs:
        error = scale is not None and (rate or held) >= max(scale.floor, rules.floor)
    else:
        error = held >= one_off_floor(lead.suspect) and not rules.lenient_cycles
    summary = lead.finding.summary if recurs or len(captures) == 1 else f"once, {lead.finding.summary}"
    lead = lead.with_finding(severity="error" if error or (rules.strict and held) else "note", summary=summary)
    last = spans[-1] if spans and recurs else Tally()
    return replace(
        lead.with_finding(bytes_per_call=rate, unit=rules.unit),
        suspect=replace(lead.suspect, recurs=recurs),
        finalizers=last[FINALIZERS],
        handles=last[HANDLES],
    )


def one_off_floor(suspect: Suspect) -> int:
    """The bytes from which this cycle is an error even if it happens only once."""
    holders = (reference.holder.label for loop in suspect.other_paths for reference in loop if reference.cut)
    return KNOWN_ONE_OFF_BYTES if any(known_leak(label.file, label.name) for label in holders) else ONE_OFF_BYTES


def fingerprint_of(cause: Cause) -> str:
    return fingerprint("cycle", *(part for strand in sorted(cause) for part in strand))


def explain_pile(cause: Cause, pile: Pile, scene: Garbage, scale: Scale, held: int) -> Lead:
    """One example of the cause: its loops, the path from them to the largest thing held, and the checked cut."""
    links = pile.reach.links
    cut = scene.edges_of(cause)
    example = max(pile.held, key=lambda node: (scale.holds(links.nodes[node]), links.nodes[node].size, node))
    above = scene.leading_to({example})
    knots = [knot for knot, own in scene.knots if own & cause and not above.isdisjoint(knot.members)]
    marked: dict[Strand, Edge] = {}
    loops: list[list[Edge]] = []
    for knot in reversed(knots):
        for edge in (*knot.inner, *knot.exits):
            if knot.strands[edge] in cause and marked.setdefault(knot.strands[edge], edge) is edge:
                loops.append(_loop_through(knot, edge))
    loops = loops[:_MAX_LOOPS]
    members = [edge.source for edge in loops[0]] if loops else []
    way_out = [] if example in members else links.shortest_path(members, {example}, above)
    marks = {*marked.values(), *(edge for edge in way_out if edge in cut and not set(cut) & set(loops[0]))}
    if loops:
        loops[0], way_out = _from_holder(loops[0], way_out, example)
    worded = tuple(links.references(loop, marks) for loop in loops)
    path = links.references(way_out, marks)
    points_back = any(links.points_back(edge) for loop in loops[:1] for edge in loop if edge in marks)
    stuck = ""
    if scale.of(pile.stuck) * 2 > scale.of(pile.tally):
        stuck = max((pile.reach.why_stuck(knot.members) for knot in knots), default="") or "native"
    name = fingerprint_of(cause)
    finding = Finding(
        kind="cycle",
        severity="note",
        device=scale.device,
        bytes_held=held,
        summary=_SUMMARIES[stuck],
        fingerprint=name,
        bytes_freed_by_cut=min(held, scale.of(tally_of(links.nodes, links.freed_by(cut)))) if held else None,
        freed_by_gc=not stuck,
        path=_diagram(worded, path),
        details=(FROZEN,) if stuck == "frozen" else (),
        fix=fix_for_loop(worded, path, points_back) if worded else "",
    )
    visible = loops and not any(edge.hidden for edge in loops[0])
    types = tuple(links.nodes[edge.source].label.type for edge in loops[0]) if visible else ()
    native = any(reference.holder.label.role == "autograd" for reference in path)
    return Lead(finding, Suspect(name, "loop", path, worded, loop_types=types), through_native=native)


def _loop_through(knot: Knot, edge: Edge) -> list[Edge]:
    links = knot.links
    if edge.target not in knot.members:
        owner = links.owner(edge.source)
        start = owner if owner in knot.members else edge.source
        return links.shortest_path([start], {start}, knot.members)
    loop = (
        [edge]
        if edge.target == edge.source
        else [edge, *links.shortest_path([edge.target], {edge.source}, knot.members)]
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


def _diagram(loops: Sequence[Sequence[Reference]], path: Sequence[Reference]) -> tuple[Hop, ...]:
    """Each further loop, then the one that the path leaves from. Every cut is marked once."""
    diagram: list[Hop] = []
    shown: set[Reference] = set()
    for loop in loops:
        if loop and (not shown or any(reference.cut and reference not in shown for reference in loop)):
            fresh = [reference._replace(cut=reference.cut and reference not in shown) for reference in loop]
            diagram = hops(fresh, closed=True) + diagram
            shown.update(loop)
    return (*diagram, *hops(path))
