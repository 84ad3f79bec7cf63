"""The allocators' totals between tests. Reading malloc's walks its free lists, which can outlast a quick test."""

import resource

from letgo._capture.process import read_counters
from letgo._plugin.allowance import Allowance
from letgo._session.host import resident_memory

_FAULTS = 1024  # 4 MiB of fresh pages

Levels = dict[str, int]  # bytes, by device


class Gauge:
    def __init__(self) -> None:
        self._allowance = Allowance(seconds=0.25, share=0.005)
        self._faults = 0
        self._floor = self._levels = self._read()

    def reset(self) -> None:
        self._floor = self._levels = self._read()

    def rise(self) -> int:
        """The most by which a device has risen since the reset."""
        # Malloc's totals can wait while the process takes no new memory from the system.
        if self._allowance.is_open() or len(self._levels) > 1 or _page_faults() - self._faults > _FAULTS:
            with self._allowance.spending():
                self._levels = self._read()
        return max((used - self._floor.get(device, 0) for device, used in self._levels.items()), default=0)

    def _read(self) -> Levels:
        self._faults = _page_faults()
        levels: Levels = {}
        for counter in read_counters():
            levels[counter.device] = max(levels.get(counter.device, 0), counter.allocated)
        return levels if "cpu" in levels else levels | resident_memory()


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
