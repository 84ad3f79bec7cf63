"""Sees what the program's collections free."""

import gc

from letgo._capture.backends.ledger.recording import native_totals
from letgo._capture.handlers import is_the_programs
from letgo._capture.totals import Levels
from letgo._session.meter import Meter


class Sweeps:
    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._before: Levels = {}
        self._native: Levels = {}
        self.freed: Levels = {}  # in all
        self.largest = 0  # what one collection freed, since this was last reset

    def on_collection(self, phase: str, info: dict[str, int]) -> None:
        try:
            if phase == "start":
                self._before = self.meter.read(forced=info["generation"] == 2)
                self._native = native_totals()  # cheap enough for the collections that the meter skips
            elif info["collected"]:
                after = self.meter.read(forced=True) if self._before else {}
                drops = _drops(self._native, native_totals()) | _drops(self._before, after)
                for device, freed in drops.items():
                    self.freed[device] = self.freed.get(device, 0) + freed
                    self.largest = max(self.largest, freed)
        except Exception as error:
            if is_the_programs(error):
                raise


def _drops(before: Levels, after: Levels) -> Levels:
    return {device: max(0, before[device] - level) for device, level in after.items() if device in before}


def full_collections() -> int:
    return int(gc.get_stats()[2]["collections"])
