"""The requests that ran out of memory."""

from collections.abc import Iterator, Sequence

from letgo._model import facts
from letgo._model.observation import Observation
from letgo._model.shortage import Shortage
from letgo._observe.snapshot.loops import Loop
from letgo._observe.snapshot.reserve import bytes_in
from letgo._observe.snapshot.trace import Trace

MAX_FAILURES = 3


def observe_failures(trace: Trace, loops: Sequence[Loop], grown: set[int], piled: set[int]) -> Iterator[Observation]:
    """The last failure of each of the last few lines that failed: an autotuner may fail a thousand times."""
    failures, segments = trace.history.failures, trace.history.segments
    last = {trace.line(failure.stack): index for index, failure in enumerate(failures)}
    for index in sorted(last.values())[-MAX_FAILURES:]:
        failure = failures[index]
        alive = trace.alive(failure.event)
        # Sizes in the history are requests. The allocator's rounding, which at most doubles one, is in use too.
        rounding = bytes_in(segments, "used") / (trace.bytes_of(trace.alive(trace.end)) or 1)
        allocated = round(trace.bytes_of(alive) * min(max(rounding, 1), 2)) + failure.pending
        shortage = Shortage(
            failure.requested,
            allocated,
            max(failure.reserved, allocated),
            failure.device_free,
            leaked=trace.bytes_of(grown.intersection(alive)),
            garbage=trace.bytes_of(piled.intersection(alive)),
        )
        later = max((len(loop.marks) - loop.step(failure.event) for loop in loops), default=0)
        request = facts.FailedRequest(shortage, later_steps=later, number=index + 1, count=len(failures))
        reserve = facts.Reserve(
            failure.pending,
            free_in_graph_pools=bytes_in(trace.graph_segments, "free"),
            free_in_pools=bytes_in([segment for segment in segments if segment.pool], "free"),
            expandable=any(segment.expandable for segment in segments),
        )
        culprits = trace.culprits([(failure.stack, 1)])
        yield Observation("", trace.device, allocated, culprits=culprits, facts=(request, reserve))
