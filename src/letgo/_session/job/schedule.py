"""When to capture. A beat is a step, or a tick of the clock where there are no steps."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from letgo._judge.policy import MIN_JOB_HOST_BYTES
from letgo._model.host import PRIVATE, RESIDENT, device_levels
from letgo._model.units import MIB
from letgo._observe.trend import low_water, trend_of
from letgo._session.budget import TimeBudget
from letgo._session.plans import PLANS

# A job opens as the shortest checks do. It has no end to plan for, so round lengths follow, which cancel round periods.
_LENGTHS = (*PLANS[0], *PLANS[1], 36, 60, 96, 160, 240, 400, 640, 1000, 1600)
_BURST = 3
_WINDOW, _WINDOWS = 4, 4  # readings to a low-water mark, and marks that are kept
RISE_BYTES, _JUMP_BYTES, _SWEPT_BYTES = 4 * MIB, 64 * MIB, 16 * MIB
_CREEP_BYTES = MIB // 8  # the host's counter creeps up in any job
_CREEP_GAIN = MIN_JOB_HOST_BYTES // 2  # between captures, so that their series has enough to judge
_STAIR_BYTES, _STAIRS = MIB // 4, 4
URGENT_STEPS, _URGENT_CAPTURES, _CLOSING_CAPTURES = 48, 5, 4
_FREE_CAPTURES, _FREE_SECONDS, _SHARE = 14, 30.0, 0.01
_WARM_UP_BEATS = sum(PLANS[0])  # what start-up held is no measure of what the job needs later
_QUIET_SHARE = 0.0025  # of the time, for captures that nothing prompted


@dataclass(frozen=True)
class ScheduleHints:
    """What the last capture showed."""

    suspicious: bool = False  # more captures could change the verdict
    leaks: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # device → bytes a beat, bytes held
    cycles: bool = False  # some recur
    traced: bool = False  # a leak's line is known
    creep: int = 0  # bytes a beat that the host loses steadily, though too few so far to judge
    unowned: bool = False  # memory rose that no object owns
    room: Mapping[str, int] = field(default_factory=dict)


def capture_budget() -> TimeBudget:
    return TimeBudget(_FREE_SECONDS, _SHARE, _FREE_CAPTURES)


class Track:
    """One device's counter."""

    def __init__(self, level: int, beat: int) -> None:
        self.readings: deque[tuple[int, int]] = deque(maxlen=_WINDOW * _WINDOWS)  # beat, level
        self.known = level  # the highest low-water mark that a capture has seen
        self.at_capture, self.highest = level, level
        self.rose_at, self.longest_lull = beat, 0
        self.stairs: deque[int] = deque(maxlen=_STAIRS)  # the beats at which it jumped to a new height
        self.own_bytes = 0  # what captures have added to the counter
        self.net: deque[tuple[int, int]] = deque(maxlen=_WINDOW * _WINDOWS)  # the readings, less those bytes
        self.earlier_peak = 0  # of the net readings that have been dropped

    def note(self, beat: int, level: int) -> None:
        self.readings.append((beat, level))
        if len(self.net) == self.net.maxlen and self.net[0][0] > _WARM_UP_BEATS:
            self.earlier_peak = max(self.earlier_peak, self.net[0][1])
        self.net.append((beat, level - self.own_bytes))
        if level >= self.highest + _STAIR_BYTES:
            self.stairs.append(beat)
        if level >= self.highest + _CREEP_BYTES:
            self.highest, self.longest_lull, self.rose_at = level, max(self.longest_lull, beat - self.rose_at), beat

    def levels(self, count: int) -> list[int]:
        return [level for _, level in self.readings][-count:]

    @property
    def low(self) -> int:
        return min(self.levels(_WINDOW))

    @property
    def net_low(self) -> int:
        return min(level for _, level in list(self.net)[-_WINDOW:])

    @property
    def keeps_rising(self) -> bool:
        levels = self.levels(_WINDOW * _WINDOWS)
        if len(levels) < _WINDOW * _WINDOWS:
            return False
        lows = low_water(levels)
        return trend_of(lows, max(1, sum(lows.gains) // 10)).lasting  # one jump among creep is not a steady rise

    @property
    def period(self) -> int:
        """Of a rise that comes at even spaces, too far apart for `keeps_rising`; 0 if there is none."""
        gaps = [after - before for before, after in pairwise(self.stairs)]
        even = len(gaps) == _STAIRS - 1 and min(gaps) > _WINDOW and 2 * max(gaps) <= 3 * min(gaps)
        return round(sum(gaps) / len(gaps)) if even else 0

    @property
    def slope(self) -> int:
        """The lesser of the last two rises, per beat."""
        recent = list(self.readings)[-3:]
        return min(((b[1] - a[1]) // max(1, b[0] - a[0]) for a, b in pairwise(recent)), default=0)


class Schedule:
    def __init__(self, budget: TimeBudget, first: int | None, opening: bool) -> None:
        """Unprompted captures begin at beat `first`, if at all. With `opening`, a burst follows the first."""
        self.budget, self._rise_bytes, self._swept_bytes = budget, RISE_BYTES, _SWEPT_BYTES
        self._tracks: dict[str, Track] = {}
        self._hints = ScheduleHints()
        self._last, self._length = 0, first
        self._unprompted = first is not None
        self._owed = 1 + _BURST if opening else 0
        self._restart = opening  # the next capture begins a burst
        self._pursuing = False
        self._prompted, self._period = False, 0  # of the latest burst
        self._urgent_left, self._closing_left = _URGENT_CAPTURES, _CLOSING_CAPTURES
        self._retry_at, self._attempts = 0, 0  # at the capture that is due
        self.has_tried = False  # to take any capture

    def note(self, beat: int, levels: Mapping[str, int]) -> None:
        for device, level in levels.items():
            if device not in self._tracks:
                self._tracks[device] = Track(level, beat)
            self._tracks[device].note(beat, level)

    def forget_rise(self) -> None:
        """What rose so far is explained, by an import for instance."""
        if not self._owed and not self._pursuing:
            self._tracks.clear()

    @property
    def lows(self) -> dict[str, int]:
        return {device: track.low for device, track in list(self._tracks.items())}

    @property
    def readings(self) -> dict[str, tuple[tuple[int, int], ...]]:
        return {device: tuple(track.net) for device, track in list(self._tracks.items())}

    @property
    def peaks(self) -> dict[str, int]:
        return {device: track.earlier_peak for device, track in list(self._tracks.items())}

    @property
    def rising(self) -> bool:
        tracks = device_levels(self._tracks.copy()).values()
        return any(len(track.readings) > 2 and track.slope >= MIB // 4 for track in tracks)

    @property
    def is_cut_short(self) -> bool:
        """Whether memory is still rising, and the captures that this prompted are not all taken."""
        return self._prompted and bool(self._owed) and self.rising

    def is_alert(self, beat: int) -> bool:
        """Whether memory is on the move, so that each reading counts."""
        rose = (beat - track.rose_at < _WINDOW * _WINDOWS for track in self._tracks.values())
        return bool(self._owed) or self._pursuing or any(rose)

    def wants_launches(self, beat: int) -> bool:
        """New kernels and shapes excuse a rise that no object owns, so they are counted while there may be one."""
        return self._hints.unowned or self.is_alert(beat)

    def is_due(self, beat: int, swept: int = 0) -> bool:
        """`swept` is the most that a collection has freed since the last capture."""
        if beat < self._retry_at:
            return False
        since = beat - self._last
        reached = self._length is not None and since >= self._length
        if (reached and self._owed) or self._is_urgent(since):
            return True
        if self._hints.leaks and self._has_ended() and (self._closing_left or self.budget.has_earned()):
            self._closing_left = max(0, self._closing_left - 1)
            return True
        if self._owed or not self.budget.allows():
            return False
        if self._pursuing:
            return reached
        if swept >= self._swept_bytes and not self._hints.cycles:
            self._swept_bytes = 2 * swept
            return self._begin_burst()
        if self._hints.creep * since >= _CREEP_GAIN:
            return True
        if since % _WINDOW == 0:
            for device, track in self._tracks.items():
                excess = track.low - track.known
                if device == "cpu" and track.low - track.at_capture <= 2 * self._hints.creep * since > 0:
                    continue  # more short intervals would only push the long ones out of the series
                if device in (RESIDENT, PRIVATE) and self._follows_malloc(track):
                    continue
                if excess >= self._rise_bytes and self._is_steep(track):
                    self._rise_bytes *= 2  # so that a rise with no culprit prompts ever fewer captures
                    return self._begin_burst(track.period)
                # A leak that comes once in many steps shows only across long intervals.
                if excess >= max(_JUMP_BYTES, self._rise_bytes, track.known // 16):
                    return True
        return reached and self.budget.has_earned(_QUIET_SHARE / _SHARE)

    def taken(self, beat: int, levels: Mapping[str, int], hints: ScheduleHints) -> None:
        """`levels` were read after the capture, whose own memory is then no rise."""
        if self._attempts > 1:  # the series has a hole, so it opens again
            self._owed, self._restart = 1 + _BURST, True
        length = 0 if self._restart else beat - self._last
        rising = (track for track in self._tracks.values() if track.low - track.at_capture >= RISE_BYTES)
        rose = not hints.creep and any(track.keeps_rising and self._is_steep(track) for track in rising)
        self._owed, self._restart = max(0, self._owed - 1), False
        self._pursuing = hints.suspicious or rose
        self._hints, self._last = hints, beat
        self._retry_at, self._attempts = 0, 0
        if self._owed or self._pursuing:
            self._length = _length_after(length)
            if self._period:  # whole periods, so that each interval shows the true rate
                self._length = -(-(_LENGTHS[1] if self._owed else self._length) // self._period) * self._period
        else:
            self._length = _length_after(4 * length) if self._unprompted else None
        for device, track in self._tracks.items():
            track.at_capture = track.highest = levels.get(device, track.at_capture)
            track.known = max(track.known, track.low)
            if track.readings[-1][0] == beat and device in levels:
                track.own_bytes += levels[device] - track.readings[-1][1]

    def postpone(self, beat: int) -> None:
        """Unless it is taken, the capture is due again after a wait that doubles: each attempt costs a pause."""
        self._retry_at, self._attempts = beat + (_WINDOW << self._attempts), self._attempts + 1
        self.has_tried = True

    def _follows_malloc(self, track: Track) -> bool:
        """Whether malloc's counter shows most of this rise. It is exact, so it shows a period better."""
        malloc = self._tracks.get("cpu")
        return malloc is not None and track.low - track.at_capture <= 2 * max(0, malloc.low - malloc.at_capture)

    def _is_steep(self, track: Track) -> bool:
        """Whether the counter's rise calls for a burst of captures."""
        return track.keeps_rising or track.period > 0

    def _begin_burst(self, period: int = 0) -> bool:
        self._owed, self._restart = 1 + _BURST, True
        self._prompted, self._period = True, period
        self._length = 0  # due until it has been taken
        for track in self._tracks.values():
            track.longest_lull = period
            track.stairs.clear()
        return True

    def _is_urgent(self, since: int) -> bool:
        """The device will be full before the ordinary captures have found the line."""
        if self._hints.traced or not self._urgent_left:
            return False
        for device, room in self._hints.room.items():
            track = self._tracks.get(device)
            if track is None or track.readings[-1][1] - track.at_capture < _JUMP_BYTES:
                continue
            slope, level = track.slope, track.readings[-1][1]
            left = (room - level + track.at_capture) // slope if slope > 0 and level >= track.highest else None
            if left is not None and left < URGENT_STEPS and since >= left // 6:
                self._urgent_left -= 1
                return True
        return False

    def _has_ended(self) -> bool:
        """What grew has been emptied, or has stopped. Without a capture to show it, the job would fail."""
        for device, (rate, held) in self._hints.leaks.items():
            track = self._tracks.get(device)
            if track is None or not rate:
                continue
            emptied = held >= MIB and track.highest - max(track.levels(2)) >= held // 2
            lull = track.readings[-1][0] - max(track.rose_at, self._last)  # skipped readings are no lull
            if emptied or lull >= 2 * max(_WINDOW, track.longest_lull, _CREEP_BYTES // rate):
                return True
        return False


def _length_after(length: int) -> int:
    return next((longer for longer in _LENGTHS if longer > length), (length * 3 // 2 // 400 + 1) * 400)
