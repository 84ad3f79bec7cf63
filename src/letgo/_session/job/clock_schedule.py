"""When to capture where no steps come. Captures follow the bytes, so a fast machine takes as many as a slow one."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace

from letgo._model.units import MIB
from letgo._session.budget import TimeBudget
from letgo._session.job.schedule import RISE_BYTES, Schedule, ScheduleHints, Track

_RISE_BYTES = MIB // 8  # to count as one of a climb's rises
_FIRST_BYTES, _FIRST_RISES, _RISES = 8 * MIB, 5, 3  # a model or a batch comes in fewer rises
_MIN_LULL, _LULL_GAPS = 20, 4  # it has stopped after this many ticks, and this many times its longest recent pause
_CLOSING_CAPTURES, _RESTARTS = 6, 2


class _Climb:
    """One device's low-water mark, as it reaches new heights."""

    def __init__(self, low: int, tick: int) -> None:
        self.start = self.captured = self.top = low
        self.rose_at, self.rises, self.captures = tick, 0, 0
        self.gaps: deque[int] = deque([0], maxlen=8)

    def note(self, low: int, tick: int) -> None:
        if low >= self.top + _RISE_BYTES:
            self.gaps.append(tick - self.rose_at if self.rises or self.captures else 0)
            self.top, self.rose_at, self.rises = low, tick, self.rises + 1

    def is_due(self, is_overdue: bool) -> bool:
        """Each capture waits for the climb to double, or for twice as long as the one before."""
        gain = self.top - self.captured
        if not self.captures:
            return self.rises >= _FIRST_RISES and gain >= _FIRST_BYTES
        return self.rises >= _RISES and gain >= (RISE_BYTES if is_overdue else self.captured - self.start)


class ClockSchedule(Schedule):
    def __init__(self, budget: TimeBudget, first: int | None, heights: dict[str, int]) -> None:
        """`heights` has the most that earlier pauses between steps were captured at. This one adds to it."""
        super().__init__(budget, first, opening=False)
        self.captures = 0
        self._heights, self._floors = heights, dict(heights)
        self._climbs: dict[str, _Climb] = {}
        self._is_suspicious, self._is_closing = False, False
        self._interval, self._excused_at = 0, 0
        self._closing_left, self._restarts_left = _CLOSING_CAPTURES, _RESTARTS

    def note(self, beat: int, levels: Mapping[str, int]) -> None:
        super().note(beat, levels)
        for device in levels:
            low = self._tracks[device].net_low
            climb = self._climbs.setdefault(device, _Climb(low, beat))
            climb.note(low, beat)
            has_fallen = low < (climb.start + climb.captured) / 2 - _FIRST_BYTES / 2 * (not climb.captures)
            if has_fallen and not self._is_suspicious and (self._restarts_left or not climb.captures):
                self._restarts_left -= bool(climb.captures)
                self._climbs[device] = _Climb(low, beat)

    def forget_rise(self) -> None:
        super().forget_rise()
        if not self.captures:
            self._climbs.clear()

    def excuse_lull(self, beat: int) -> None:
        """The program is slowed by tracing, so its pause says nothing."""
        self._excused_at = beat

    def is_due(self, beat: int, swept: int = 0) -> bool:
        if beat < self._retry_at:
            return False
        self._is_closing = self._is_suspicious and self._has_stopped(beat)
        if self._is_closing and (self._closing_left or self.budget.has_earned()):
            self._closing_left = max(0, self._closing_left - 1)
            return True
        lows = self.lows
        if self._floors and all(low <= self._floors.get(device, 0) + _FIRST_BYTES for device, low in lows.items()):
            return False  # an evaluation like the last
        is_overdue = beat - self._last >= 2 * self._interval
        if any(climb.is_due(is_overdue) for climb in self._climbs.values()) and self.budget.allows():
            return True
        return super().is_due(beat, swept)

    def taken(self, beat: int, levels: Mapping[str, int], hints: ScheduleHints) -> None:
        self._interval = beat - self._last if self.captures and not self._is_closing else 0
        self.captures, self._is_suspicious = self.captures + 1, hints.suspicious
        for device, low in self.lows.items():
            # Captures come as a pile doubles, so it may reach twice this height unseen.
            climbed = self._climbs[device].top - self._climbs[device].start if device in self._climbs else 0
            self._heights[device] = max(self._heights.get(device, 0), low + climbed)
        super().taken(beat, levels, replace(hints, suspicious=hints.cycles, leaks={}))
        for climb in self._climbs.values():
            if self._is_closing:
                climb.start = climb.captured = climb.top
                climb.rises = climb.captures = 0
            elif climb.top - climb.captured >= RISE_BYTES:
                climb.captured, climb.rises, climb.captures = climb.top, 0, climb.captures + 1

    def _is_steep(self, track: Track) -> bool:
        return False

    def _has_stopped(self, beat: int) -> bool:
        """Without a capture to show that, the job would fail. A fall is no sign: the program may just be ending."""
        waits = (
            beat - max(climb.rose_at, self._excused_at) - max(_MIN_LULL, _LULL_GAPS * max(climb.gaps))
            for climb in self._climbs.values()
        )
        return not self._hints.cycles and min(waits, default=0) >= self._interval // _LULL_GAPS
