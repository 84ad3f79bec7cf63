"""A series of captures with a collection after each, in which letgo's own memory does not show."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from letgo._capture.backends.ledger.backend import unrecorded_counters
from letgo._capture.backends.ledger.recording import after_collection
from letgo._capture.process import read_counters, take_baseline, take_before_collection
from letgo._model.capture import Capture, Counter

Sieve = Callable[[Capture], Capture]  # takes out what is none of the program's doing


def unsifted(capture: Capture) -> Capture:
    return capture


class Recorder:
    def __init__(self, sift: Sieve = unsifted) -> None:
        self._sift = sift
        self._overhead = 0  # what malloc has given to letgo
        self.captures: list[Capture] = []
        gc.collect()
        baseline, self._census = take_baseline()
        self.captures.append(sift(baseline))
        self._left_at = _from_malloc(baseline.counters)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Whatever malloc gave out since the last such block was letgo's, but for what the collection freed."""
        self._overhead += _from_malloc(read_counters()) - self._left_at
        yield
        self._left_at = _from_malloc(read_counters())

    def counters(self) -> tuple[Counter, ...]:
        counters = self._own(read_counters())
        return (*counters, *unrecorded_counters(counters))

    def capture(self, step: int, reason: str) -> None:
        capture, has_garbage = take_before_collection(reason, step, self._census)
        before = {(counter.allocator, counter.device): counter.requested for counter in read_counters()}
        # A full collection costs more than the capture. The young one checks the walk's word that there is no need.
        if has_garbage or gc.collect(1):
            gc.collect()
        freed = {key: before.get(key, 0) - c.requested for c in read_counters() for key in [(c.allocator, c.device)]}
        counters = [replace(c, released=freed.get((c.allocator, c.device), 0)) for c in self._own(capture.counters)]
        capture = replace(capture, ledger=after_collection(capture.ledger, capture.graph))
        self._left_at -= freed.get(("malloc", "cpu"), 0)
        self.captures.append(self._sift(replace(capture, counters=tuple(counters), collected=len(self.captures) > 1)))

    def _own(self, counters: Sequence[Counter]) -> tuple[Counter, ...]:
        return tuple(
            replace(c, allocated=c.allocated - self._overhead, requested=c.requested - self._overhead)
            if c.allocator == "malloc"
            else c
            for c in counters
        )


def _from_malloc(counters: Sequence[Counter]) -> int:
    return sum(counter.requested for counter in counters if counter.allocator == "malloc")
