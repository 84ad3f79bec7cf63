"""The cheap counters: how much is allocated on each device."""

import math
import resource
import sys
from collections.abc import Callable

from letgo._capture.backends.base import Backend
from letgo._capture.backends.malloc import MallocBackend
from letgo._capture.backends.registry import active_backends
from letgo._model import _clock
from letgo._session.host import resident_memory
from letgo._session.shield import is_the_programs

Levels = dict[str, int]

_FIRST_SECONDS, _SAVED_SECONDS = 0.005, 0.0005  # of credit: for the first steps, and the most that idling earns
_EAGERNESS = 20
_PEAK_STEP = 4 << (20 if sys.platform == "darwin" else 10)  # 4 MiB, in the unit of ru_maxrss


class _Gauge:
    """A reading that is skipped when it would cost too much: malloc's walks all of its free lists."""

    def __init__(self, read: Callable[[], Levels], share: float, free_seconds: float) -> None:
        self._read, self._share, self._free_seconds = read, share, free_seconds
        self._cost, self._credit, self._then = math.inf, _FIRST_SECONDS, _clock.monotonic()

    def read(self, forced: bool, eager: bool) -> Levels:
        began = _clock.monotonic()
        earned, self._then = (began - self._then) * self._share * (_EAGERNESS if eager else 1), began
        self._credit = min(max(self._credit, _SAVED_SECONDS), self._credit + earned)
        if self._credit < 0 and not forced:
            return {}
        levels = self._read()
        # One slow reading more likely means that the thread was switched out.
        self._cost = min(_clock.monotonic() - began, 2 * self._cost if self._cost < math.inf else 1e-4)
        self._credit -= 0 if forced or self._cost < self._free_seconds else self._cost
        return levels


class Meter:
    def __init__(self, share: float, free_seconds: float = 0.0) -> None:
        """Readings take at most `share` of the time, not counting those quicker than `free_seconds`."""
        self._backends: list[Backend] = []
        self._modules, self._refreshes, self._peak = 0, 0, 0
        self._gauges = [_Gauge(read, share / 2, free_seconds) for read in (self._host, self._devices)]

    def refresh(self) -> None:
        """Notice libraries that have been imported. Not for a collector's callback, since it may probe them."""
        self._refreshes += 1
        if self._modules != len(sys.modules) or self._refreshes % 8 == 0:  # one may have been half imported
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
                counters = backend.counters()
                return {"cpu": counters[0].allocated} if counters else resident_memory()
        return {}

    def _devices(self) -> Levels:
        levels: Levels = {}
        for backend in self._backends:
            try:
                counters = () if type(backend) is MallocBackend else backend.counters()
            except Exception as error:  # a device in a failed state has no totals to give
                if is_the_programs(error):
                    raise
                continue
            for counter in counters:
                if counter.device != "cpu":
                    levels[counter.device] = levels.get(counter.device, 0) + counter.allocated
        return levels
