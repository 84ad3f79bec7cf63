"""Watches this process as a job: wires the triggers to one session, and takes the closing record."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from letgo._capture import _interrupts
from letgo._capture.backends.torch_private import is_loader_worker, keep_from_compiler
from letgo._capture.host import free_host_memory
from letgo._capture.labels import loaded, type_name
from letgo._model.job_state import AT_EXIT, AT_SIGTERM, Gap, Role
from letgo._model.report import Limit
from letgo._session.hooks import Listeners, Trigger, call_hook, on_fork, on_import
from letgo._session.job.reserve import Reserve, soft_limits_lifted
from letgo._session.job.session import JobSession
from letgo._session.job.settings import Settings
from letgo._session.job.triggers.clock import IDLE_TICK_SECONDS, TICK_SECONDS, ClockTrigger
from letgo._session.job.triggers.loaders import LoaderTrigger
from letgo._session.job.triggers.low_room import LowRoomTrigger
from letgo._session.job.triggers.oom import OomTrigger
from letgo._session.job.triggers.requests import RequestTrigger
from letgo._session.job.triggers.series import SeriesWork
from letgo._session.job.triggers.steps import StepTrigger
from letgo._session.job.triggers.workers import on_worker_failure
from letgo._session.steps import on_step

FRAMEWORKS = ("torch", "jax", "cupy")
_GRACE_SECONDS = 5  # for the closing record after SIGTERM; `docker stop` kills after 10
_CLOSING_SECONDS = 60.0  # at exit, for a capture that went on in the background and for the closing record


class JobWatcher:
    def __init__(self, settings: Settings, role: Role, is_main: bool = False) -> None:
        """The main process is reported on even if it does nothing of note."""
        self._is_main = is_main
        self.session = session = JobSession(settings, role, self._tick)
        self._series = series = SeriesWork(session, self._catch_sigterm)
        self._steps = StepTrigger(session, series, self._on_steps_resumed)
        self._clock = ClockTrigger(session, series, self._is_main)
        self._loaders = LoaderTrigger(session, settings, self._steps.on_step)
        self._low_room = LowRoomTrigger(session)
        self._requests = RequestTrigger(session, settings.folder)
        self._oom, self._reserve = OomTrigger(session), Reserve()
        self._catches_sigterm = self._is_stopped = self._holds_for_fork = False

    def start(self, from_first_step: bool = False) -> None:
        """With `from_first_step`, a process that never steps gets no thread and leaves no record."""
        self.session.start(
            [
                self._reserve,
                on_step(self._steps.on_step),
                on_import("torch", self._on_torch),
                on_worker_failure(self._on_worker_failure),
                self._loaders.watching(),
                *self._fork_triggers(),
                *([] if from_first_step else [self.session.worker]),
            ]
        )
        if self._is_main:
            self.session.recorder.announce()
            self._catch_sigterm()

    def finish(self, error: BaseException | None, limits: tuple[Limit, ...] = ()) -> None:
        """Take the closing record, with these limits, and stop. `error` is the exception that ended the job."""
        if self._is_stopped:
            return
        self.session.is_over = self._is_stopped = True
        if self.session.worker.is_running and self._is_of_note():
            # On the worker, since SIGTERM stops this thread, and a pool sends it to workers that are already exiting.
            self.session.pause(partial(self._record_exit, error, limits), _CLOSING_SECONDS)
        self.stop()
        if _interrupts.got_sigterm():
            _interrupts.die_of_sigterm()

    def stop(self) -> None:
        """Remove every hook, and take no closing record."""
        self._is_stopped = True
        self.session.stop()
        self._series.count_launches(True)

    def _fork_triggers(self) -> list[Trigger]:
        moments = {"before": self._before_fork, "after_in_parent": self._after_fork, "after_in_child": self.stop}
        return [on_fork(moment, callback) for moment, callback in moments.items()]

    def _on_torch(self, torch: Any) -> Trigger:
        for function in call_hook, Listeners.__call__:
            keep_from_compiler(function.__code__)
        return self._oom.observing(torch)

    def _on_steps_resumed(self) -> None:
        if not self.session.worker.is_running:
            self.session.start([self.session.worker])
        self._catch_sigterm()

    def _on_worker_failure(self, pid: int, status: int) -> None:
        self.session.recorder.note_gap(Gap("worker_failed", self.session.steps, str(pid), status))

    def _before_fork(self) -> None:
        """Wait for work that is under way, which the child would inherit half done."""
        self._holds_for_fork = self.session.lock.acquire(timeout=self.session.max_pause)

    def _after_fork(self) -> None:
        if self._holds_for_fork:
            self._holds_for_fork = False
            self.session.lock.release()

    def _catch_sigterm(self) -> None:
        if not self._catches_sigterm and not self.session.vitals.loader:
            self._catches_sigterm = True
            self.session.start([_sigterm_put_off()])

    def _tick(self) -> float:
        """On the worker. Returns the seconds until the next tick."""
        session = self.session
        try:
            if _interrupts.got_sigterm():
                _interrupts.park_other_threads()  # the main thread does that too, unless it is in C
                session.run(self._record_sigterm, session.max_pause)
                _interrupts.die_of_sigterm()
            if session.is_over or (is_loader_worker() and not session.steps):
                return IDLE_TICK_SECONDS
            if self._requests.is_requested() and self._is_of_note():
                self._requests.answer()
            if is_loader_worker():
                return IDLE_TICK_SECONDS
            self._low_room.on_tick()
            return self._clock.on_idle_tick() if self._steps.are_steps_coming() else self._clock.on_tick()
        except Exception as error:
            session.note_fault(error)
        return TICK_SECONDS

    def _record_sigterm(self) -> None:
        if not self._is_stopped:
            self.session.vitals.is_ending = True
            self.session.capture(AT_SIGTERM)

    def _record_exit(self, error: BaseException | None, limits: tuple[Limit, ...]) -> None:
        vitals = self.session.vitals
        released = self._reserve.release()
        host_room = max(0, free_host_memory() - released)
        with soft_limits_lifted():
            vitals.is_ending, vitals.uncaught_error = True, type_name(type(error)) if error else ""
            self._oom.capture_fatal(error, host_room)
            self.session.recorder.closing_limits = limits
            self.session.capture(AT_EXIT)

    def _is_of_note(self) -> bool:
        if self.session.vitals.loader:  # its last capture has its report, and the loader is waiting for it to end
            return False
        return self._is_main or self.has_news()

    def has_news(self) -> bool:
        if self.session.recorder.store or self.session.recorder.gaps:
            return True
        return any(map(loaded, FRAMEWORKS)) and not is_loader_worker()


@contextmanager
def _sigterm_put_off() -> Iterator[None]:
    _interrupts.catch_sigterm(_GRACE_SECONDS)
    try:
        yield
    finally:
        _interrupts.release_sigterm()
