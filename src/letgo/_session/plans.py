"""How many calls `check` can afford between captures."""

from collections.abc import Sequence

from letgo._capture.backends.registry import active_backends
from letgo._capture.host import free_host_memory
from letgo._capture.totals import levels_of
from letgo._model import _clock
from letgo._model.capture import AllocatorTotals
from letgo._model.units import GIB
from letgo._session.budget import TimeBudget

# Lengths of three intervals. No pattern with a period of up to 16 calls can rise through all three.
PLANS = ((5, 6, 7), (12, 16, 17), (26, 32, 32), (48, 60, 77))
SECONDS, BYTES = 10.0, GIB  # what a check aims to stay within
_MAX_SECONDS = 300.0  # after which it stops, however few calls it has made
_NEARLY_FULL, _FULL = 0.5, 0.9  # of the memory that was free at the start
_UNKNOWN_ROOM = 4 * GIB  # for a device that does not say what is free


class CallCosts:
    """Counts what the calls take. Memory is the rise in the allocators' totals, on the device where it is largest."""

    def __init__(self, counters: Sequence[AllocatorTotals]) -> None:
        self._start = self._level = levels_of(counters)
        self._began = _clock.monotonic()
        self._room = {"cpu": free_host_memory()}
        self.time = TimeBudget(SECONDS)
        self.rise = 0  # since the start, garbage included
        self.nearly_full = False  # another call would take it past half of the memory that was free
        self.full = False  # or past nine tenths

    def spend(self, calls: int, seconds: float, counters: Sequence[AllocatorTotals]) -> None:
        self.time.spend(seconds, calls)
        level = levels_of(counters)
        for counter in counters:
            if counter.device not in self._room:
                free = max(backend.free_bytes(counter.device) for backend in active_backends()) or _UNKNOWN_ROOM
                self._room[counter.device] = free + counter.reserved - counter.allocated
        self.rise, self.nearly_full, self.full = 0, False, False
        for device, used in level.items():
            rise, step = used - self._start.setdefault(device, used), used - self._level.get(device, used)
            self.rise = max(self.rise, rise)
            self.nearly_full |= step > 0 and rise + step > self._room[device] * _NEARLY_FULL
            self.full |= step > 0 and rise + step > self._room[device] * _FULL
        self._level = level

    @property
    def calls(self) -> int:
        return self.time.runs

    @property
    def overdue(self) -> bool:
        return _clock.monotonic() - self._began > _MAX_SECONDS

    def affords(self, calls: int) -> bool:
        """Whether this many calls in all would fit, at the cost so far."""
        scale = calls / max(1, self.calls)
        return self.time.is_free(1 / scale) and self.rise * scale <= BYTES

    def plan(self) -> tuple[int, ...]:
        """The longest plan that fits and whose first interval is not already past."""
        open_plans = [plan for plan in PLANS if plan[0] >= self.calls] or [PLANS[-1]]
        return next((plan for plan in reversed(open_plans) if self.affords(sum(plan))), open_plans[0])


def plan_of(calls: int) -> tuple[int, ...]:
    """The intervals after the first of this many calls. Spare calls come first, as warm-up."""
    rest = calls - 1
    for plan in reversed(PLANS):
        if sum(plan) <= rest:
            return tuple(filter(None, (rest - sum(plan), *plan)))
    return tuple(filter(None, ((rest + extra) // 3 for extra in range(3))))
