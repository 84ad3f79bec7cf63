"""Calls one function again and again, with captures in between, until the verdict is settled."""

import gc
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from typing import Self

from letgo._capture.process import collector_off
from letgo._capture.totals import total_of
from letgo._judge.policy import Policy
from letgo._model import _clock
from letgo._model.facts import NativeOrigin
from letgo._model.report import Limit
from letgo._model.units import MIB, format_bytes
from letgo._pipeline.analysis import Analysis
from letgo._pipeline.captures import examine
from letgo._session.hooks import on_collection
from letgo._session.plans import BYTES, PLANS, CallCosts, plan_of
from letgo._session.recorder import BASELINE, FIRST, INTERVAL, CaptureFilter, CollectingRecorder, unfiltered
from letgo._session.session import Session

_POLICY = Policy()
_EXTENSIONS = 3  # further intervals for an unsettled verdict
_OVERRUN = 2  # times the usual seconds and bytes, which those may take
_FREED_SHARE = 0.25  # of the rise: a collection that frees this much has made room again
# A cache that a program bounds by hand looks like growth until it is full, so a cheap function is given time to fill.
_PATIENCE_CALLS, _PATIENCE_SECONDS = 1300, 0.5


class Trial:
    """Automatic collection is off in its `with` block."""

    def __init__(
        self,
        call: Callable[[], object],
        progress: Callable[[str], None],
        capture_filter: CaptureFilter = unfiltered,
        policy: Policy = _POLICY,
    ) -> None:
        self._call, self._progress, self._policy = call, progress, policy
        self._recorder = CollectingRecorder(capture_filter)
        self._session = Session(self._recorder)
        self.costs = CallCosts(())
        self._cut_short = self._is_calling = False
        self._held_before, self._collected = 0, 0  # bytes, around the function's own collections

    def __enter__(self) -> Self:
        self._session.start([collector_off(), on_collection(self._on_collection)])
        return self

    def __exit__(self, *exception: object) -> None:
        self._session.stop()

    @property
    def calls(self) -> int:
        return self._session.steps

    def run(self, calls: int | None) -> Analysis:
        self._session.capture(BASELINE)
        self.costs = CallCosts(self._recorder.counters())
        self._interval(lambda: 1, FIRST)
        full = self.costs.full
        self.costs = CallCosts(self._recorder.counters())  # the first call is no guide to the others
        self.costs.full = full
        if calls is not None:
            self._intervals(*plan_of(calls))
            return self._examine()
        self._interval(lambda: self.costs.plan()[0])
        plan = next((plan for plan in PLANS if plan[0] == self.costs.calls), PLANS[0])
        lengths = cycle((*plan[1:], plan[0]))
        self._intervals(next(lengths), next(lengths))
        analysis = self._examine()
        if patience := self._patience(analysis):
            self._intervals(patience, plan[0])
            lengths = cycle((*plan[1:], plan[0]))
            analysis = self._examine()
        for _ in range(_EXTENSIONS):
            affordable = self.costs.time.is_free(_OVERRUN) and self.costs.rise <= _OVERRUN * BYTES
            if not analysis.unsettled or self._cut_short or not affordable:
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
        by_time = _PATIENCE_SECONDS * self.costs.calls / max(self.costs.time.spent, 1e-6)
        by_memory = (BYTES - self.costs.rise) // max(1, sum(filter(None, rates)))
        calls = int(min(_PATIENCE_CALLS, by_time, by_memory))
        return calls if calls >= self.calls // 2 else 0

    def _intervals(self, *lengths: int) -> None:
        for length in lengths:
            self._interval(lambda: length)  # noqa: B023 (it is called at once)

    def _interval(self, length: Callable[[], int], reason: str = INTERVAL) -> None:
        """`length` is asked after each call. The interval ends early rather than run out of memory or time."""
        if self.costs.full or (self.costs.nearly_full and len(self._recorder.captures) > 3):
            self._cut_short = True
            return
        done = 0
        self._is_calling = True
        with self._recorder.calling():
            while not done or done < length():
                self._progress(f"call {self.calls + 1}")
                began = _clock.monotonic()
                self._call()
                done, self._session.steps = done + 1, self.calls + 1
                self.costs.spend(1, _clock.monotonic() - began, self._recorder.counters())
                if done < length() and (self.costs.nearly_full or self.costs.overdue):
                    self._cut_short = True
                    break
        self._is_calling = False
        self._session.capture(reason)
        if self.costs.nearly_full:  # unless the collection made room
            rise, full = self.costs.rise, self.costs.full
            self.costs.spend(0, 0, self._recorder.counters())
            self.costs.nearly_full = self.costs.rise > rise * (1 - _FREED_SHARE)
            self.costs.full = full and self.costs.nearly_full

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if self._is_calling:
            held = total_of(self._recorder.counters()).requested
            self._collected += max(0, self._held_before - held) if phase == "stop" else 0
            self._held_before = held

    def _examine(self) -> Analysis:
        self._progress(f"analysing {self.calls} calls")
        # Growth that has all but filled the device is no pattern with a period.
        too_short = self._cut_short and self.calls <= sum(PLANS[0]) and not self.costs.nearly_full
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
