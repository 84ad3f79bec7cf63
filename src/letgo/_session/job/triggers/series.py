"""What steps and the clock have in common: each drives a series of captures, and the tracing between them."""

from collections.abc import Callable
from functools import partial

from letgo._capture.backends.ledger.recording import count_launches
from letgo._session.hooks import on_collection
from letgo._session.job.schedule import Schedule
from letgo._session.job.session import JobSession
from letgo._session.worker import Work


class SeriesWork:
    def __init__(self, session: JobSession, before_capture: Callable[[], None]) -> None:
        self._session, self._before_capture = session, before_capture
        self._sees_collections, self._counts_launches = False, True

    def due(self, schedule: Schedule, reason: str, step_or_tick: int) -> Work | None:
        """Ask once for each step or tick."""
        session = self._session
        self.count_launches(schedule.wants_launches(step_or_tick))
        if session.lock.locked():
            return None
        if schedule.is_due(step_or_tick, session.vitals.sweeps.largest):
            return partial(self._capture, schedule, reason, step_or_tick)
        is_round_over = schedule.has_tried and session.recorder.line_search.count_down()
        return partial(self._end_round, schedule) if is_round_over else None

    def count_launches(self, wanted: bool) -> None:
        if wanted != self._counts_launches:
            self._counts_launches = wanted
            count_launches(wanted)

    def _capture(self, schedule: Schedule, reason: str, step_or_tick: int) -> None:
        session, vitals = self._session, self._session.vitals
        if session.is_over or vitals.schedules.get(reason) is not schedule:
            return
        with schedule.budget.spending():
            self._before_capture()
            vitals.sweeps.meter.refresh()
            if not self._sees_collections:  # not sooner, since a process that is never captured should not pay
                self._sees_collections = True
                session.start([on_collection(vitals.sweeps.on_collection, first=True)])
            schedule.postpone(step_or_tick)  # in case it fails
            hints = session.recorder.extend_series(reason, vitals.state(session.steps, schedule, step_or_tick))
            schedule.taken(step_or_tick, vitals.meter.read(forced=True), hints)
        vitals.sweeps.largest = 0

    def _end_round(self, schedule: Schedule) -> None:
        if not self._session.is_over:
            with schedule.budget.spending(runs=0):
                self._session.recorder.end_round()
