"""The cheap counters: how much is allocated on each device."""

import resource
import sys
from collections.abc import Callable

from letgo._capture.backends.base import Backend
from letgo._capture.backends.malloc import MallocBackend
from letgo._capture.backends.registry import active_backends
from letgo._capture.children import unwatched_bytes
from letgo._capture.handlers import suppress_own
from letgo._capture.procfs import process_sizes
from letgo._capture.totals import Levels, levels_of, resident_memory
from letgo._model import _clock
from letgo._model.capture import AllocatorTotals
from letgo._model.host import CHILDREN, RESIDENT
from letgo._session.budget import TimeBudget

_FIRST_SECONDS = 0.005  # of free readings, so that none of a job's first steps is skipped
_EAGERNESS = 50  # times the share, while memory is moving
_FIRST_COST_SECONDS = 1e-4  # the most that the first reading counts for
_REFRESH_PERIOD = 8  # calls; a library may have been half imported at the last refresh
_PEAK_STEP = 4 << (20 if sys.platform == "darwin" else 10)  # 4 MiB, in the unit of ru_maxrss


class _Gauge:
    """A reading that is skipped when it would cost too much: malloc's walks all of its free lists."""

    def __init__(self, read: Callable[[], Levels], share: float, cheap_seconds: float) -> None:
        self._read, self._cheap_seconds = read, cheap_seconds
        self._budget, self._cost = TimeBudget(_FIRST_SECONDS, share), _FIRST_COST_SECONDS / 2

    def read(self, forced: bool, eager: bool) -> Levels:
        if not (forced or self._budget.is_free() or self._budget.has_earned(_EAGERNESS if eager else 1)):
            return {}
        began = _clock.monotonic()
        levels = self._read()
        # One slow reading more likely means that the thread was switched out.
        self._cost = min(_clock.monotonic() - began, 2 * self._cost)
        if not forced and self._cost >= self._cheap_seconds:
            self._budget.spend(self._cost)
        return levels


class _NewPages:
    """The resident size, as far as it rises with the address space: filling a buffer that exists is no growth."""

    def __init__(self) -> None:
        self._mapped = self._resident = self._level = 0

    def __call__(self) -> Levels:
        mapped, resident, _ = process_sizes()
        change = mapped - self._mapped
        if change < 0:
            change = max(change, min(0, resident - self._resident))
        self._mapped, self._resident, self._level = mapped, resident, min(resident, self._level + change)
        return {RESIDENT: self._level} if resident else {}


class Meter:
    def __init__(self, share: float, cheap_seconds: float = 0.0) -> None:
        """Readings take at most `share` of the time, not counting those quicker than `cheap_seconds`."""
        self._backends: list[Backend] = []
        self._modules, self._refreshes, self._peak = 0, 0, 0
        self._gauges = [_Gauge(read, share / 2, cheap_seconds) for read in (self._host, self._devices)]

    def refresh(self) -> None:
        """Notice libraries that have been imported. Not for a collector's callback, since it may probe them."""
        self._refreshes += 1
        if self._modules != len(sys.modules) or self._refreshes % _REFRESH_PERIOD == 0:
            self._modules, self._backends = len(sys.modules), active_backends()

    def read(self, forced: bool = False, eager: bool = False) -> Levels:
        """A device whose reading was skipped is left out. Fewer are skipped while the caller is `eager`."""
        return self._gauges[0].read(forced, eager) | self._gauges[1].read(forced, eager)

    def has_new_peak(self) -> bool:
        """Whether resident memory has passed its old peak, so that no reading should be skipped. Asking is cheap."""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if peak < self._peak + _PEAK_STEP:
            return False
        self._peak = peak
        return True

    def _host(self) -> Levels:
        for backend in self._backends:
            if type(backend) is MallocBackend:
                return levels_of(backend.counters()) or resident_memory()
        return {}

    def _devices(self) -> Levels:
        counters: list[AllocatorTotals] = []
        for backend in self._backends:
            with suppress_own(Exception):  # a device in a failed state has no totals to give
                counters += () if type(backend) is MallocBackend else backend.counters()
        return levels_of([counter for counter in counters if counter.device != "cpu"])


class JobMeter(Meter):
    """It adds the levels that only the system knows: the resident size, and that of children that nobody watches."""

    def __init__(self, share: float) -> None:
        super().__init__(share)
        self._resident = _Gauge(_NewPages(), share / 2, 0.0)
        self._children = _Gauge(lambda: {CHILDREN: unwatched_bytes()}, share / 4, 0.0)

    def read(self, forced: bool = False, eager: bool = False) -> Levels:
        return super().read(forced, eager) | self._resident.read(forced, eager)

    def read_children(self) -> Levels:
        return self._children.read(forced=False, eager=False)
