"""Calls one function again and again, with captures in between, until the verdict is settled."""

import gc
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle

from letgo._judge.policy import Policy
from letgo._model import _clock
from letgo._model.facts import NativeOrigin
from letgo._model.report import Limit
from letgo._model.units import MIB, format_bytes
from letgo._pipeline.analysis import Analysis
from letgo._pipeline.captures import examine
from letgo._session.budget import BYTES, PLANS, SECONDS, Budget, plan_of
from letgo._session.recorder import Recorder, Sieve, unsifted

_POLICY = Policy()
_EXTENSIONS = 3
# A cache that a program bounds by hand looks like growth until it is full, so a cheap function is given time to fill.
_PATIENCE_CALLS, _PATIENCE_SECONDS = 1300, 0.5


class Trial:
    """The caller has turned the collector off."""

    def __init__(
        self,
        call: Callable[[], object],
        progress: Callable[[str], None],
        sift: Sieve = unsifted,
        policy: Policy = _POLICY,
    ) -> None:
        self._call, self._progress, self._policy = call, progress, policy
        self._recorder = Recorder(sift)
        self.budget = Budget(self._recorder.counters())
        self.calls = 0
        self._cut_short = False
        self._held_before, self._collected = 0, 0  # bytes, around the function's own collections

    def run(self, calls: int | None) -> Analysis:
        self._interval(lambda: 1, "first")
        full = self.budget.full
        self.budget = Budget(self._recorder.counters())  # the first call is no guide to the others
        self.budget.full = full
        if calls is not None:
            self._intervals(*plan_of(calls))
            return self._examine()
        self._interval(lambda: self.budget.plan()[0])
        plan = next((plan for plan in PLANS if plan[0] == self.budget.calls), PLANS[0])
        lengths = cycle((*plan[1:], plan[0]))
        self._intervals(next(lengths), next(lengths))
        analysis = self._examine()
        if patience := self._patience(analysis):
            self._intervals(patience, plan[0])
            lengths = cycle((*plan[1:], plan[0]))
            analysis = self._examine()
        for _ in range(_EXTENSIONS):
            if (
                not analysis.unsettled
                or self._cut_short
                or self.budget.seconds > 2 * SECONDS
                or self.budget.rise > 2 * BYTES
            ):
                break
            self._intervals(next(lengths))
            analysis = self._examine()
        return analysis

    def _patience(self, analysis: Analysis) -> int:
        """How many more calls to give growth, in case it ends; 0 if too few are affordable to matter."""
        growing = (seen for seen in analysis.observations if seen.grows and seen.holder != "cycle")
        rates = [seen.bytes_per_call for seen in growing if seen.holder == "root" or seen.has(NativeOrigin)]
        if not rates or self._cut_short:
            return 0
        by_time = _PATIENCE_SECONDS * self.budget.calls / max(self.budget.seconds, 1e-6)
        by_memory = (BYTES - self.budget.rise) // max(1, sum(filter(None, rates)))
        calls = int(min(_PATIENCE_CALLS, by_time, by_memory))
        return calls if calls >= self.calls // 2 else 0

    def _intervals(self, *lengths: int) -> None:
        for length in lengths:
            self._interval(lambda: length)  # noqa: B023 (it is called at once)

    def _interval(self, length: Callable[[], int], reason: str = "interval") -> None:
        """`length` is asked after each call. The interval ends early rather than run out of memory or time."""
        if self.budget.full or (self.budget.nearly_full and len(self._recorder.captures) > 3):
            self._cut_short = True
            return
        done = 0
        gc.callbacks.append(self._on_collection)
        try:
            with self._recorder.calling():
                while not done or done < length():
                    self._progress(f"call {self.calls + 1}")
                    began = _clock.monotonic()
                    self._call()
                    done, self.calls = done + 1, self.calls + 1
                    self.budget.spend(1, _clock.monotonic() - began, self._recorder.counters())
                    if done < length() and (self.budget.nearly_full or self.budget.overdue):
                        self._cut_short = True
                        break
        finally:
            gc.callbacks.remove(self._on_collection)
        self._recorder.capture(self.calls, reason)
        if self.budget.nearly_full:  # unless the collection made room
            rise, full = self.budget.rise, self.budget.full
            self.budget.spend(0, 0, self._recorder.counters())
            self.budget.nearly_full = self.budget.rise * 4 > rise * 3
            self.budget.full = full and self.budget.nearly_full

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        held = sum(counter.requested for counter in self._recorder.counters())
        self._collected += max(0, self._held_before - held) if phase == "stop" else 0
        self._held_before = held

    def _examine(self) -> Analysis:
        self._progress(f"analysing {self.calls} calls")
        # Growth that has all but filled the device is no pattern with a period.
        too_short = self._cut_short and self.calls <= sum(PLANS[0]) and not self.budget.nearly_full
        analysis = examine(self._recorder.captures, replace(self._policy, too_short=too_short))
        gc.collect(0)  # the analysis's own garbage would count as freed by the next collection
        if self._collected < MIB:
            return analysis
        message = (
            f"The function, or a library that it uses, ran the collector, which freed {format_bytes(self._collected)}. "
            "The cycles that held those bytes were not seen."
        )
        limits = (*analysis.base.limits, Limit("function_collects", message))
        return replace(analysis, base=replace(analysis.base, limits=limits))
