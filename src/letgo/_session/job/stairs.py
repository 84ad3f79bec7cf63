"""When to capture a job whose memory may rise once for each trial, fold or epoch."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from letgo._judge.policy import INTERVALS, MIN_STAIR_BYTES
from letgo._session.budget import TimeBudget

_WINDOW = 3  # readings to a low-water mark; a stair takes three marks: before it, on it, and still on it
_MARKS = (0, _WINDOW, 2 * _WINDOW)
_FLATNESS = 4  # the jump is this many times what follows it
_FREE_CAPTURES, _FREE_SECONDS, _SHARE = 6, 15.0, 0.0025
_MAX_GAP_RATIO = 3  # between stairs that come by epoch; a cache of shapes meets new ones ever more rarely


class Stairs:
    """A stair begins with a new optimizer, or with a jump of the low-water mark to a new height."""

    def __init__(self) -> None:
        self.budget = TimeBudget(_FREE_SECONDS, _SHARE, _FREE_CAPTURES)
        self.before = 0  # a step that was still on the stair before the one that is due
        self._taken: list[tuple[int, float]] = []  # the step and time of each stair's capture
        self._heights: dict[str, float] = {}
        self._trial, self._trial_began, self._trial_steps = 1, 0, 0
        self._is_new_trial = False

    @property
    def is_empty(self) -> bool:
        return not self._taken

    def times(self, step: int) -> tuple[float, ...]:
        """Of the captures to compare. There are none once stairs that came by epoch have stopped."""
        if self._trial_steps or len(self._taken) <= INTERVALS:
            return self.kept
        # The first capture is from anywhere on its stair.
        gaps = [after - before for (before, _), (after, _) in pairwise(self._taken[1:])]
        go_on = step - self._taken[-1][0] <= 2 * max(gaps) and max(gaps) <= _MAX_GAP_RATIO * min(gaps)
        return self.kept if go_on else ()

    @property
    def kept(self) -> tuple[float, ...]:
        return tuple(time for _, time in self._taken)

    def is_due(self, step: int, trial: int, readings: Mapping[str, Sequence[tuple[int, int]]]) -> bool:
        """`trial` counts the optimizers that have led, and `readings` has each device's latest steps and levels."""
        if trial > self._trial:
            self._trial, self._trial_steps, self._trial_began = trial, step - self._trial_began, step
            self._is_new_trial, self.before = True, step - 1
        if step - self._trial_began > 2 * self._trial_steps and not self._is_new_trial:
            self._trial_steps = 0 if self._has_jumped(readings) else self._trial_steps
            return self.before > 0 and self.budget.allows()
        return self._is_new_trial and self.budget.allows()

    def add(self, step: int, time: float) -> None:
        self._taken = [*self._taken[-INTERVALS:], (step, time)]
        self._is_new_trial, self.before = False, 0

    def _has_jumped(self, readings: Mapping[str, Sequence[tuple[int, int]]]) -> bool:
        for device, recent in readings.items():
            if len(recent) < 3 * _WINDOW:
                continue
            last = list(recent)[-3 * _WINDOW :]
            before, after, now = (min(level for _, level in last[at : at + _WINDOW]) for at in _MARKS)
            height, jump = self._heights.get(device, -math.inf), after - before
            if jump >= MIN_STAIR_BYTES and _FLATNESS * abs(now - after) <= jump and after - jump / 2 > height:
                self._heights[device] = after
                if last[0][0] > 1:  # every job jumps after its first step
                    self.before = last[0][0]
                    return True
            if max(before, after, now) < height - MIN_STAIR_BYTES * _FLATNESS and not self._trial_steps:
                self._taken, self._heights[device] = [], -math.inf  # it was let go of
        return False
