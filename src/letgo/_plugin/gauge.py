"""The allocators' totals between tests. Reading malloc's walks its free lists, which can outlast a quick test."""

import os
import resource

from letgo._capture.process import read_counters
from letgo._plugin.allowance import Allowance

_FAULTS = 1024  # 4 MiB of fresh pages

Levels = dict[str, int]  # bytes, by device


class Gauge:
    def __init__(self) -> None:
        self._allowance = Allowance(seconds=0.25, share=0.01)
        self._faults = 0
        self._first = 0  # the first test that no reading covers
        self.levels = self._read()

    @property
    def due(self) -> bool:
        """A device's totals are cheap, and its memory is scarce."""
        return self._allowance.open or len(self.levels) > 1 or _page_faults() - self._faults > _FAULTS

    def rises(self, test: int, final: bool = True) -> tuple[range, Levels]:
        """The tests since the last `final` reading, up to this one, and what they added to each device."""
        with self._allowance.spending():
            levels = self._read()
        tests = range(self._first, test + 1)
        rises = {device: used - self.levels.get(device, 0) for device, used in levels.items()}
        if final:
            self._first, self.levels = test + 1, levels
        return tests, rises

    def reset(self) -> None:
        self.levels = self._read()

    def _read(self) -> Levels:
        self._faults = _page_faults()
        levels: Levels = {}
        for counter in read_counters():
            levels[counter.device] = max(levels.get(counter.device, 0), counter.allocated)
        if "cpu" not in levels:  # malloc has no totals here
            with open("/proc/self/statm") as pages:
                levels["cpu"] = int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return levels


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
