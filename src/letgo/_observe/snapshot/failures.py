"""The requests that ran out of memory."""

from collections import Counter
from collections.abc import Iterator, Sequence

from letgo._judge.oom import oom_cause
from letgo._model.facts import FailedRequest
from letgo._model.history import Failure
from letgo._model.judgement import Judgement
from letgo._model.report import Finding
from letgo._model.shortage import Shortage
from letgo._model.units import format_bytes
from letgo._observe.snapshot.loops import Loop
from letgo._observe.snapshot.reserve import bytes_in
from letgo._observe.snapshot.trace import Trace
from letgo._observe.snapshot.verdicts import cause_key
from letgo._render.findings import oom

MAX_FAILURES = 3


def explain_failures(trace: Trace, loops: Sequence[Loop], leaked: set[int], piled: set[int]) -> Iterator[Finding]:
    """The last failure of each of the last few lines that failed: an autotuner may fail a thousand times."""
    failures = trace.history.failures
    counts = Counter(trace.line(failure.stack) for failure in failures)
    last = {trace.line(failure.stack): failure for failure in failures}
    for failure in sorted(last.values())[-MAX_FAILURES:]:
        alive = trace.alive(failure.event)
        # Sizes in the history are requests. The allocator's rounding is in use too, and must not count as free.
        rounding = bytes_in(trace.history.segments, "used") / (trace.bytes_of(trace.alive(trace.end)) or 1)
        allocated = round(trace.bytes_of(alive) * min(max(rounding, 1), 2)) + failure.pending
        shortage = Shortage(
            failure.requested,
            allocated,
            max(failure.reserved, allocated),
            failure.device_free,
            leaked=trace.bytes_of(leaked.intersection(alive)),
            garbage=trace.bytes_of(piled.intersection(alive)),
        )
        cause = oom_cause(shortage)
        culprits = trace.culprits([(failure.stack, 1)])
        details = list(oom.details(FailedRequest(shortage), Judgement("oom", cause=cause)))
        details += _circumstances(failure, loops, counts[trace.line(failure.stack)])
        fix = oom.FIXES[cause]
        if cause == "too_large" and failure.device_free is not None and not shortage.capped:
            details.append(
                f"PyTorch could reach {format_bytes(shortage.reserved + failure.device_free)} in all. If the device"
                " is much larger, another process or library had the rest, which a snapshot does not record."
            )
        elif cause == "fragmentation":
            fix = _fragmentation_fix(trace, shortage.idle) or fix
        yield Finding(
            "oom",
            "error",
            trace.device,
            allocated,
            oom.summary(shortage, cause, trace.device),
            cause_key("oom", culprits),
            culprits=culprits,
            details=tuple(details),
            fix=fix,
            cause=cause,
        )


def _circumstances(failure: Failure, loops: Sequence[Loop], count: int) -> list[str]:
    details = []
    if failure.pending:
        details.append(f"{format_bytes(failure.pending)} of it was freed and waiting for another stream.")
    if count > 1:
        details.append(f"This line failed {count:,} times; this is the last.")
    if later := max((len(loop.marks) - loop.step(failure.event) for loop in loops), default=0):
        details.append(f"The program went on for {later:,} more step{'s' * (later > 1)}.")
    return details


def _fragmentation_fix(trace: Trace, idle: int) -> str:
    """Where the usual setting would not help."""
    segments = trace.history.segments
    if 2 * bytes_in(trace.graph_segments, "free") > idle:
        return "Most of it is in CUDA graph pools: capture fewer graphs, or let them share a pool."
    if 2 * bytes_in([segment for segment in segments if segment.pool], "free") > idle:
        return "Most of it is in private pools: delete a MemPool once it is done with, or pass use_on_oom=True."
    if any(segment.expandable for segment in segments):
        return "Expandable segments are on already: allocate long-lived tensors before the short-lived ones."
    return ""
