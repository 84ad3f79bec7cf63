"""The allocators' totals between tests. Reading malloc's walks its free lists, which can outlast a quick test."""

import resource

from letgo._capture.process import read_counters
from letgo._capture.totals import Levels, levels_of, resident_memory
from letgo._session.budget import TimeBudget

_FAULTS = 1024  # 4 MiB of fresh pages
_FREE_SECONDS, _SHARE = 0.25, 0.005  # for readings that nothing calls for: of CPU at first, then of the time


class Gauge:
    def __init__(self) -> None:
        self._budget = TimeBudget(_FREE_SECONDS, _SHARE, saves_up=True)
        self._faults = 0
        self._floor = self._levels = self._read()

    def reset(self) -> None:
        self._floor = self._levels = self._read()

    def rise(self) -> int:
        """The most by which a device has risen since the reset."""
        # Malloc's totals can wait while the process takes no new memory from the system.
        if self._budget.allows() or len(self._levels) > 1 or _page_faults() - self._faults > _FAULTS:
            with self._budget.spending():
                self._levels = self._read()
        return max((used - self._floor.get(device, 0) for device, used in self._levels.items()), default=0)

    def _read(self) -> Levels:
        self._faults = _page_faults()
        levels = levels_of(read_counters())
        return levels if "cpu" in levels else levels | resident_memory()


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
