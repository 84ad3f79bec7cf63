"""Captures at the program's steps."""

import _thread
from collections import deque
from collections.abc import Callable
from functools import partial

from letgo._capture.handlers import is_the_programs
from letgo._model import _clock
from letgo._model.host import device_levels
from letgo._model.job_state import AT_STEP, BY_TIME, GapCause
from letgo._session import marks
from letgo._session.job.session import JobSession
from letgo._session.job.triggers.series import SeriesWork

# Steps have stalled after this many seconds without one, and this many times the usual step.
_STALL_SECONDS, _STALL_STEPS = 0.05, 4
_FIRST_STALL_SECONDS = 5.0  # before any step has been timed
_TIMED_STEPS = 15


class StepTrigger:
    def __init__(self, session: JobSession, series: SeriesWork, on_resume: Callable[[], None]) -> None:
        """`on_resume` is called at the first step, and at the first after a stall."""
        self._session, self._series, self._on_resume = session, series, on_resume
        self._gate = _thread.allocate_lock()
        self._stepper = 0  # the thread that holds the gate
        self._is_stuck = False  # a gate that is never released then costs one pause, and not one at each step
        self._stepped_at = _clock.monotonic()
        self._durations: deque[float] = deque(maxlen=_TIMED_STEPS)
        self._is_marked = False
        self._gaps: tuple[GapCause, ...] = ()  # as of the last step

    def are_steps_coming(self) -> bool:
        idle = _clock.monotonic() - self._stepped_at
        durations = sorted(self._durations.copy())
        stall = _STALL_STEPS * durations[len(durations) // 2] if durations else _FIRST_STALL_SECONDS
        return self._session.steps > 0 and (self._stepper != 0 or idle <= max(_STALL_SECONDS, stall))

    def on_step(self) -> None:
        # Other threads wait their turn, or a server's would run through all the steps that were to be compared.
        session, thread = self._session, _thread.get_ident()
        nested = thread in (self._stepper, session.worker.ident)  # from a finalizer or a signal handler
        if session.is_over or nested or not self._enter_gate():
            session.steps += 1
            return
        try:
            session.steps, self._stepper = session.steps + 1, thread
            self._after_step()
        except Exception as error:
            if is_the_programs(error):
                raise
            session.note_fault(error)
        finally:
            self._stepped_at, self._stepper = _clock.monotonic(), 0
            self._gate.release()

    def _enter_gate(self) -> bool:
        self._is_stuck = not self._gate.acquire(timeout=0 if self._is_stuck else self._session.max_pause)
        return not self._is_stuck

    def _after_step(self) -> None:
        session, vitals, now = self._session, self._session.vitals, _clock.monotonic()
        if session.steps > 1:
            self._durations.append(now - self._stepped_at)
        if BY_TIME in vitals.schedules or marks.marked != self._is_marked:
            self._resume()
        schedule, meter = vitals.schedules[AT_STEP], vitals.meter
        meter.refresh()
        schedule.note(session.steps, meter.read_children())
        schedule.note(session.steps, meter.read(forced=meter.has_new_peak(), eager=schedule.is_alert(session.steps)))
        work = self._series.due(schedule, AT_STEP, session.steps)
        if vitals.stairs.is_due(session.steps, marks.trials, device_levels(schedule.readings)):
            work = work or self._capture_stair
        if work and session.may_pause():
            session.pause(work)
        self._gaps = tuple(session.recorder.gaps)

    def _capture_stair(self) -> None:
        session = self._session
        if not session.is_over:
            with session.vitals.stairs.budget.spending():
                session.recorder.extend_stairs(session.steps)

    def _resume(self) -> None:
        """Drop the series by time: what grew before a step was the job's start-up, or an evaluation."""
        session = self._session
        self._on_resume()
        timed = session.vitals.schedules.pop(BY_TIME, None)
        # The program's own marks fall elsewhere in the loop than its optimizer's steps did, so that series goes too.
        restart = marks.marked != self._is_marked and session.steps > 1
        self._is_marked = marks.marked
        if timed:
            session.recorder.forgive_stall(self._gaps)
        if restart:
            session.steps = 1
            session.vitals.restart_steps()
        if session.recorder.store and (restart or (timed and timed.has_tried)):
            session.pause(partial(session.recorder.drop_series, (BY_TIME, AT_STEP) if restart else (BY_TIME,)))
