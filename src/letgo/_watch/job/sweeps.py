"""Sees what the program's collections free."""

import gc

from letgo._watch.job.meter import Levels, Meter
from letgo._watch.job.shield import is_the_programs


class Sweeps:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._before: Levels = {}
        self.freed: Levels = {}  # in all
        self.largest = 0  # what one collection freed, since this was last reset

    def start(self) -> None:
        self._meter.refresh()
        if self.on_collection not in gc.callbacks:
            gc.callbacks.append(self.on_collection)

    def stop(self) -> None:
        if self.on_collection in gc.callbacks:
            gc.callbacks.remove(self.on_collection)

    def on_collection(self, phase: str, info: dict[str, int]) -> None:
        try:
            if phase == "start":
                self._before = self._meter.read(forced=info["generation"] == 2)
            elif info["collected"] and self._before:
                for device, level in self._meter.read(forced=True).items():
                    freed = max(0, self._before.get(device, 0) - level)
                    self.freed[device] = self.freed.get(device, 0) + freed
                    self.largest = max(self.largest, freed)
        except Exception as error:
            if is_the_programs(error):
                raise


def full_collections() -> int:
    return int(gc.get_stats()[2]["collections"])
