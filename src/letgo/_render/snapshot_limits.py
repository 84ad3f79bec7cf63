"""What a snapshot's history leaves out, and how to record more."""

from collections.abc import Iterator

from letgo._judge.policy import MIN_KEPT_STEPS
from letgo._model.doubts import TooLittleHistory
from letgo._model.history import NO_STACK
from letgo._model.report import Limit
from letgo._model.units import format_bytes
from letgo._observe.snapshot.trace import Trace

_RECORD = "torch.cuda.memory._record_memory_history"


def history_words(doubt: TooLittleHistory) -> tuple[str, str]:
    return {
        "blocks": (
            "empty_snapshot",
            "The snapshot is empty: that process had not used a GPU, or uses the cudaMallocAsync backend.",
        ),
        "events": (
            "no_history",
            f"The snapshot has no history of allocations, so it cannot show growth. Call {_RECORD}() before the first"
            " step, or give letgo two snapshots of one process, some steps apart.",
        ),
        "steps": (
            "short_history",
            "The history has too few steps or requests to tell a leak from weights, state and activations. Record"
            f" at least {MIN_KEPT_STEPS + 1}, with {_RECORD}(max_entries={max(100_000, 10 * doubt.events):_}).",
        ),
        "snapshots": (
            "few_snapshots",
            "Some lines hold more than before, which may be state or activations. Take three or more snapshots,"
            " at the same point of later steps.",
        ),
    }[doubt.lacks]


def history_limits(trace: Trace) -> Iterator[Limit]:
    if not trace.recorded:
        return
    if trace.wrapped:
        yield Limit(
            "history_wrapped",
            f"The history wrapped: only the last {trace.end:,} events of {trace.device} remain. Older blocks are"
            " counted, but their steps are unknown. Raise max_entries to see more.",
        )
    elif trace.first:
        yield Limit(
            "history_partial",
            f"{format_bytes(trace.bytes_of(range(trace.first)))} on {trace.device} was allocated before the history"
            f" begins, and has no line. Call {_RECORD}() earlier, or raise max_entries.",
        )
    if set(trace.by_stack) == {NO_STACK}:
        yield Limit("no_stacks", f'No Python stacks were recorded. Use {_RECORD}(context="all", stacks="python").')
    if trace.history.unrecorded_frees:
        yield Limit(
            "history_gaps",
            f"{trace.history.unrecorded_frees:,} blocks were freed with no event, so the timeline overstates them."
            " Record without skip_actions, and take the snapshot before the recording stops.",
        )
