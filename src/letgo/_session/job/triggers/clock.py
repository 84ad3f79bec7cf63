"""Captures by the clock, before the first step and while steps stall."""

import sys

from letgo._model.logbook import BY_TIME
from letgo._session.job.schedule import RISE_BYTES, Schedule, capture_budget
from letgo._session.job.session import JobSession
from letgo._session.job.triggers.series import SeriesWork

TICK_SECONDS = 0.05
_FIRST_TICK = 200  # ten seconds, by which most programs have imported their libraries
_MIN_RISE_SHARE = 0.02  # of the room: between steps, only a rise that may fill the device is worth a pause


class ClockTrigger:
    def __init__(self, session: JobSession, series: SeriesWork, is_main: bool) -> None:
        """Only the main process is captured without a rise to prompt it."""
        self._session, self._series, self._budget = session, series, capture_budget()
        self._ticks, self._modules = 0, 0
        session.vitals.schedules[BY_TIME] = Schedule(self._budget, _FIRST_TICK if is_main else None, opening=False)

    def on_tick(self) -> None:
        vitals = self._session.vitals
        schedule = vitals.schedules.get(BY_TIME)
        if schedule is None:
            rise = max(RISE_BYTES, int(min(vitals.room.values(), default=0) * _MIN_RISE_SHARE))
            schedule = vitals.schedules[BY_TIME] = Schedule(self._budget, None, opening=False, rise_bytes=rise)
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            schedule.forget_rise()
            return
        self._ticks += 1
        vitals.meter.refresh()
        schedule.note(self._ticks, vitals.meter.read(eager=schedule.is_alert(self._ticks)))
        if work := self._series.due(schedule, BY_TIME, self._ticks):
            self._session.pause_main(work)
