"""One observation for each cause that keeps blocks in a device's history."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from letgo._judge.policy import MIN_GRAPH_BLOCKS
from letgo._model import facts
from letgo._model.history import GRAIN
from letgo._model.observation import Observation
from letgo._model.report import Culprit
from letgo._model.series import Trend
from letgo._observe.snapshot import phases
from letgo._observe.snapshot.accumulations import Accumulation, by_cause
from letgo._observe.snapshot.growth import GrowthSearch
from letgo._observe.snapshot.loops import Loop
from letgo._observe.snapshot.piles import find_piles, peak
from letgo._observe.snapshot.trace import Trace

MAX_CAUSES = 50


def find_causes(trace: Trace, loops: Sequence[Loop]) -> tuple[list[Accumulation], bool]:
    """The fastest accumulations, and whether something else was kept at each of too few steps to tell."""
    grown: list[Accumulation] = []
    claimed: set[int] = set()
    undecided = False
    # Growth is also sought at the last failure, since the unwinding stack may have freed it before the snapshot.
    for moment in [trace.end, *(failure.event for failure in trace.history.failures[-1:])] if loops else ():
        search = GrowthSearch(trace, loops, moment)
        found = [each for each in search.find(claimed) if moment == trace.end or not each.purpose]
        claimed.update(a for each in found if not each.purpose for a in each.allocations)
        grown, undecided = grown + found, undecided or search.undecided
    piles = find_piles(trace, loops, claimed)
    claimed.update(allocation for pile in piles for allocation in pile.allocations)
    capturing = {stack for segment in trace.graph_segments for stack in segment.stacks}
    grown = [
        replace(each, purpose="graphs") if capturing & each.loop.members and not each.loop.training else each
        for each in grown
        if not (each.purpose and claimed.intersection(each.allocations))
        and trace.stack[each.allocations[-1]] not in capturing  # the pools' own observation has these
    ]
    causes = sorted(by_cause(trace, grown + piles), key=lambda each: (bool(each.purpose), -each.rate))
    return causes[:MAX_CAUSES], undecided


def observe_cause(trace: Trace, cause: Accumulation) -> Observation:
    blocks, piles = cause.allocations, cause.pattern == "piles"
    kept = facts.KeptBlocks(
        count=len(blocks),
        older=sum(allocation < trace.first for allocation in blocks),
        steps=len(cause.steps),
        lines=len({trace.line(stack) for stack in {trace.stack[allocation] for allocation in blocks}}),
        like_graph=_count_in_modules(trace, blocks) >= MIN_GRAPH_BLOCKS * len(cause.steps),
        scalars=all(trace.size[allocation] <= GRAIN for allocation in blocks),
        swelling=cause.pattern == "swells",
        at_failure=cause.moment != trace.end,
    )
    culprits = trace.culprits((trace.stack[allocation], trace.size[allocation]) for allocation in blocks)
    return Observation(
        "" if culprits or _backward_callers(trace) else str(trace.size[blocks[-1]]),
        trace.device,
        peak(trace, blocks)[0] if piles else trace.bytes_of(blocks),
        trend=Trend("lasting", cause.rate),
        culprits=culprits or _backward_callers(trace),
    ).with_facts(
        kept, _bursts(trace, cause) if piles else None, facts.Expected(cause.purpose) if cause.purpose else None
    )


def _count_in_modules(trace: Trace, blocks: Sequence[int]) -> int:
    stacks = Counter(trace.stack[allocation] for allocation in blocks if allocation >= trace.first)
    return sum(count for stack, count in stacks.items() if phases.in_module_call(trace.stacks[stack]))


def _bursts(trace: Trace, pile: Accumulation) -> facts.FreedInBursts:
    step, freed_by = pile.loop.step, trace.history.lifetimes.freed_by
    late = (a for a in pile.allocations if trace.died[a] < trace.end and step(trace.died[a]) > step(trace.born[a]) + 1)
    return facts.FreedInBursts(len(pile.steps), frozenset(trace.line(freed_by[allocation]) for allocation in late))


def _backward_callers(trace: Trace) -> tuple[Culprit, ...]:
    seeds = [(stack, len(uses)) for stack, uses in trace.by_stack.items() if phases.backward_call(trace.stacks[stack])]
    return tuple(replace(culprit, evidence="inferred") for culprit in trace.culprits(seeds)[:1])
