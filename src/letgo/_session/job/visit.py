"""Watches a process that is under way for a while, as a job, and leaves it as it was."""

from collections.abc import Callable, Mapping, Sequence

from letgo._capture.imports import is_finding_module
from letgo._capture.stacks import is_running
from letgo._judge.policy import INTERVALS
from letgo._model import _clock
from letgo._model.job_state import AT_DETACH, BY_TIME
from letgo._session.hooks import Trigger
from letgo._session.job.clock_schedule import ClockSchedule
from letgo._session.job.schedule import ScheduleHints, capture_budget
from letgo._session.job.settings import Settings
from letgo._session.job.triggers.clock import TICK_SECONDS
from letgo._session.job.watcher import JobWatcher
from letgo._session.steps import on_step
from letgo._session.worker import with_main_held

_INTERVALS = INTERVALS + 1  # an uneven rise needs one more


class Visit(JobWatcher):
    """It installs only what can be removed again, so no OOM observer, ledger or signal handler."""

    def __init__(self, settings: Settings, seconds: float, triggers: Sequence[Trigger] = ()) -> None:
        """With no `seconds`, it takes one capture."""
        super().__init__(settings, "unsupervised")
        self._watching = [on_step(self._steps.on_step), *triggers] if seconds else []
        self._timetable = _Timetable(seconds)
        self._seconds, self._ends_at = seconds, 0.0
        self._is_cut_short = self.has_ended = False
        self.session.vitals.schedules[BY_TIME] = self._timetable

    def start(self, from_first_step: bool = False) -> None:
        self._ends_at = _clock.monotonic() + self._seconds
        self.session.start([*self._fork_triggers(), self.session.worker, *self._watching])

    def cut_short(self) -> None:
        self._is_cut_short = True

    def at_quiet_moment(self, work: Callable[[], None]) -> bool:
        """Do it now, unless the program is going through the hooks that it would change."""
        done = []

        def if_quiet() -> None:
            if not is_running("torch.optim.optimizer") and not is_finding_module():
                work()
                done.append(True)

        with_main_held(if_quiet, self.session.max_pause, lambda: True)
        return bool(done)

    def _catch_sigterm(self) -> None:
        """A handler that the program installed later would call ours for good."""

    def _tick(self) -> float:
        session = self.session
        try:
            if self.has_ended:
                pass
            elif self._is_cut_short or session.is_over or self._is_time_up():
                session.pause_main(self._record_detach)
            elif not self._steps.are_steps_coming():
                self._clock.on_tick()
        except Exception as error:
            session.note_fault(error)
        return TICK_SECONDS

    def _is_time_up(self) -> bool:
        if self.session.vitals.schedules.get(BY_TIME) is self._timetable:
            return not self._timetable.left
        return _clock.monotonic() >= self._ends_at

    def _record_detach(self) -> None:
        try:
            self.session.is_over = self.session.vitals.is_ending = True
            self.session.capture(AT_DETACH)
        finally:
            self.has_ended = True


class _Timetable(ClockSchedule):
    """Captures with equal spells of the program's running between them."""

    def __init__(self, seconds: float) -> None:
        super().__init__(capture_budget(), None, {})
        self.left, self._spell, self._due_at = _INTERVALS + 1 if seconds else 0, seconds / _INTERVALS, 0.0

    def is_due(self, beat: int, swept: int = 0) -> bool:
        return bool(self.left) and _clock.monotonic() >= self._due_at

    def is_alert(self, beat: int) -> bool:
        return True

    def forget_rise(self) -> None:
        """Each capture is compared with the one before, whatever was imported between them."""

    def postpone(self, beat: int) -> None:
        """Called before each capture. One that fails is not tried again."""
        self.left, self._due_at = self.left - 1, _clock.monotonic() + self._spell

    def taken(self, beat: int, levels: Mapping[str, int], hints: ScheduleHints) -> None:
        super().taken(beat, levels, hints)
        self._due_at = _clock.monotonic() + self._spell
