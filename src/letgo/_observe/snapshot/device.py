"""The report on one device's history."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from letgo._model.history import NO_STACK
from letgo._model.report import Limit, Report, ranked
from letgo._model.units import format_bytes
from letgo._observe.snapshot import reserve
from letgo._observe.snapshot.exhibits import exhibits_of
from letgo._observe.snapshot.failures import explain_failures
from letgo._observe.snapshot.growth import LEAK_STEPS, Growth
from letgo._observe.snapshot.loops import Loop, find_loops
from letgo._observe.snapshot.piles import find_piles
from letgo._observe.snapshot.suspects import Suspect, by_cause
from letgo._observe.snapshot.trace import Trace
from letgo._observe.snapshot.verdicts import finding_of

MAX_FINDINGS = 50
RECORD = "torch.cuda.memory._record_memory_history"
TOO_LITTLE = frozenset({"no_history", "short_history"})


def examine(trace: Trace) -> Report:
    loops = find_loops(trace)
    suspects, undecided = _suspects(trace, loops)
    largest = sorted(suspects, key=lambda suspect: (bool(suspect.excuse), -suspect.bytes_per_step))[:MAX_FINDINGS]
    judged = [(suspect, finding) for suspect in largest if (finding := finding_of(trace, suspect))]
    leaked = {a for suspect, finding in judged if finding.kind == "unknown_holder" for a in suspect.allocations}
    piled = {a for suspect, finding in judged if finding.kind == "late_free" for a in suspect.allocations}
    failures = list(explain_failures(trace, loops, leaked, piled))
    notes = reserve.fragmentation(trace, any(f.cause == "fragmentation" for f in failures)), reserve.graph_pools(trace)
    undecided |= any(suspect.excuse == "generating" for suspect, _ in judged) and len(loops) == 1
    accused = [trace.stack[suspect.allocations[-1]] for suspect, finding in judged if finding.severity == "error"]
    return Report(
        ranked([*(finding for _, finding in judged), *failures, *filter(None, notes)]),
        {trace.device: reserve.account(trace, leaked | piled)},
        limits=tuple(_limits(trace, loops, undecided)),
        subject=f"{len(loops[0].marks):,} steps" if loops else "",
        exhibits=exhibits_of(trace, accused),
    )


def _suspects(trace: Trace, loops: Sequence[Loop]) -> tuple[list[Suspect], bool]:
    """Growth is also sought at the last failure: by the snapshot, the unwinding stack may have freed it."""
    grown: list[Suspect] = []
    claimed: set[int] = set()
    undecided = False
    for moment in [trace.end, *(failure.event for failure in trace.history.failures[-1:])] if loops else ():
        growth = Growth(trace, loops, moment)
        found = [s for s in growth.suspects(claimed) if moment == trace.end or not s.excuse]
        claimed.update(a for suspect in found if not suspect.excuse for a in suspect.allocations)
        grown, undecided = grown + found, undecided or growth.undecided
    piles = find_piles(trace, loops, claimed)
    claimed.update(allocation for suspect in piles for allocation in suspect.allocations)
    grown = [suspect for suspect in grown if not (suspect.excuse and claimed.intersection(suspect.allocations))]
    capturing = reserve.capture_stacks(trace)
    grown = [
        replace(suspect, excuse="graphs") if capturing & suspect.loop.members and not suspect.loop.training else suspect
        for suspect in grown
        if trace.stack[suspect.allocations[-1]] not in capturing  # the note on pools has these
    ]
    return by_cause(trace, grown + piles), undecided


def _limits(trace: Trace, loops: Sequence[Loop], undecided: bool) -> Iterator[Limit]:
    recorded = len(trace.born) - trace.first
    older = Counter(trace.stack[a] != NO_STACK for a in range(trace.first))
    if not recorded:
        yield Limit(
            "no_history",
            f"The snapshot has no history of allocations, so it cannot show growth. Call {RECORD}() before the first"
            " step, or give letgo two snapshots of one process, some steps apart.",
            inconclusive=True,
        )
        return
    if not loops or undecided:
        yield Limit(
            "short_history",
            f"The history has too few steps or requests to tell a leak from weights, state and activations. Record"
            f" at least {LEAK_STEPS + 1}, with {RECORD}(max_entries={max(100_000, 10 * trace.end):_}).",
            inconclusive=True,
        )
    if older[True]:
        yield Limit(
            "history_wrapped",
            f"The history wrapped: only the last {trace.end:,} events of {trace.device} remain. Older blocks are"
            " counted, but their steps are unknown. Raise max_entries to see more.",
        )
    elif older[False]:
        size = format_bytes(trace.bytes_of(range(trace.first)))
        yield Limit(
            "history_partial",
            f"{size} on {trace.device} was allocated before the history begins, and has no line. Call {RECORD}()"
            " earlier, or raise max_entries.",
        )
    if set(trace.by_stack) == {NO_STACK}:
        yield Limit("no_stacks", f'No Python stacks were recorded. Use {RECORD}(context="all", stacks="python").')
    if trace.history.unrecorded_frees:
        yield Limit(
            "history_gaps",
            f"{trace.history.unrecorded_frees:,} blocks were freed with no event, so the timeline overstates them."
            " Record without skip_actions, and take the snapshot before the recording stops.",
        )
