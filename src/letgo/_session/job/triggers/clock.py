"""Captures by the clock, before the first step and while steps stall."""

import sys

from letgo._model.job_state import BY_TIME
from letgo._session.job.clock_schedule import ClockSchedule
from letgo._session.job.schedule import capture_budget
from letgo._session.job.session import JobSession
from letgo._session.job.start_up import StartUp
from letgo._session.job.triggers.series import SeriesWork

TICK_SECONDS = 0.05
IDLE_TICK_SECONDS = 0.2  # while steps come, the thread only looks for a stall, SIGTERM and requests
# A short program may build its whole pile within a second, so the clock starts fast, and is fast while memory rises.
_FAST_SECONDS, _FAST_TICKS = 0.01, 400
_FIRST_TICK = 520  # ten seconds after the imports


class ClockTrigger:
    def __init__(self, session: JobSession, series: SeriesWork, is_main: bool) -> None:
        """Only the main process is captured without a rise to prompt it."""
        self._session, self._series = session, series
        self._ticks, self._idle_ticks, self._modules = 0, 0, 0
        self._stall_budget = capture_budget()  # apart from the start-up's, which loading may use up
        self._start_up = StartUp()
        self._stall_heights: dict[str, int] = {}
        session.vitals.schedules[BY_TIME] = ClockSchedule(capture_budget(), _FIRST_TICK if is_main else None, {})

    def on_idle_tick(self) -> float:
        self._idle_ticks += 1
        return TICK_SECONDS if self._idle_ticks < _FAST_TICKS else IDLE_TICK_SECONDS

    def on_tick(self) -> float:
        """Returns the seconds until the next."""
        vitals = self._session.vitals
        schedule = vitals.schedules.get(BY_TIME)
        if not isinstance(schedule, ClockSchedule):
            schedule = vitals.schedules[BY_TIME] = ClockSchedule(self._stall_budget, None, self._stall_heights)
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            schedule.forget_rise()
            return _FAST_SECONDS if self._ticks < _FAST_TICKS else TICK_SECONDS
        if self._session.steps == 0 and self._start_up.is_under_way():
            return TICK_SECONDS
        self._ticks += 1
        is_alert = schedule.is_alert(self._ticks)
        vitals.meter.refresh()
        schedule.note(self._ticks, vitals.meter.read(forced=vitals.meter.has_new_peak(), eager=is_alert))
        if self._session.recorder.line_search.active:
            schedule.excuse_lull(self._ticks)
        if work := self._series.due(schedule, BY_TIME, self._ticks):
            self._session.pause_main(work)
        return _FAST_SECONDS if self._ticks < _FAST_TICKS or (is_alert and schedule.budget.is_free()) else TICK_SECONDS
