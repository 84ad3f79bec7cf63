"""Recorders that keep their captures in memory."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from letgo._capture.backends.ledger.backend import unrecorded_counters
from letgo._capture.backends.ledger.recording import after_collection
from letgo._capture.process import read_counters, take_baseline, take_before_collection, take_capture
from letgo._capture.totals import total_of
from letgo._model.capture import AllocatorTotals, Capture

BASELINE, FIRST, INTERVAL = "baseline", "first", "interval"  # before any call, after one, and after more

CaptureFilter = Callable[[Capture], Capture]  # takes out what is none of the program's doing


def unfiltered(capture: Capture) -> Capture:
    return capture


class Recorder:
    """After a baseline, its captures tell new objects from old."""

    def __init__(self, keeps: bool = True) -> None:
        self.captures: list[Capture] = []
        self._keeps = keeps
        self._census: object = None

    def capture(self, reason: str, step: int) -> Capture:
        capture = self._take_baseline() if reason == BASELINE else self._take(reason, step)
        self.captures += [capture] if self._keeps else []
        return capture

    def _take_baseline(self) -> Capture:
        baseline, self._census = take_baseline()
        return baseline

    def _take(self, reason: str, step: int) -> Capture:
        return take_capture(reason, step, self._census)


class CollectingRecorder(Recorder):
    """Collects garbage after each capture, and keeps letgo's own memory out of malloc's counter."""

    def __init__(self, capture_filter: CaptureFilter = unfiltered) -> None:
        super().__init__()
        self._filter = capture_filter
        self._overhead = 0  # bytes that malloc has given to letgo
        self._left_at = 0  # malloc's counter when the program last ran

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Put the program's calls in this block. What malloc gives out between such blocks is letgo's."""
        self._overhead += _from_malloc(read_counters()) - self._left_at
        yield
        self._left_at = _from_malloc(read_counters())

    def counters(self) -> tuple[AllocatorTotals, ...]:
        counters = self._less_overhead(read_counters())
        return (*counters, *unrecorded_counters(counters))

    def _take_baseline(self) -> Capture:
        gc.collect()
        baseline = super()._take_baseline()
        self._left_at = _from_malloc(baseline.counters)
        return self._filter(baseline)

    def _take(self, reason: str, step: int) -> Capture:
        capture, has_garbage = take_before_collection(reason, step, self._census)
        before = {(counter.allocator, counter.device): counter.requested for counter in read_counters()}
        # A full collection costs more than the capture. Skip it unless the walk or a young collection found garbage.
        if has_garbage or gc.collect(1):
            gc.collect()
        freed = {key: before.get(key, 0) - c.requested for c in read_counters() for key in [(c.allocator, c.device)]}
        own = self._less_overhead(capture.counters)
        counters = tuple(replace(c, released=freed.get((c.allocator, c.device), 0)) for c in own)
        ledger = after_collection(capture.ledger, capture.graph)
        self._left_at -= freed.get(("malloc", "cpu"), 0)
        return self._filter(replace(capture, counters=counters, ledger=ledger, collected=len(self.captures) > 1))

    def _less_overhead(self, counters: Sequence[AllocatorTotals]) -> tuple[AllocatorTotals, ...]:
        return tuple(
            replace(c, allocated=c.allocated - self._overhead, requested=c.requested - self._overhead)
            if c.allocator == "malloc"
            else c
            for c in counters
        )


def _from_malloc(counters: Sequence[AllocatorTotals]) -> int:
    return total_of(counters, allocator="malloc").requested
