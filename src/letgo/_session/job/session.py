"""A job's session: it works on letgo's thread while the program pauses, and survives its own faults."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from letgo._capture.backends.torch_cuda import is_capturing_graph
from letgo._capture.children import name_watching_thread
from letgo._capture.handlers import is_the_programs
from letgo._model.job_state import Role
from letgo._session.job.gaps import gap_for, warning_for
from letgo._session.job.recorder import JobRecorder
from letgo._session.job.settings import Settings
from letgo._session.job.vitals import Vitals
from letgo._session.session import Session
from letgo._session.shield import say
from letgo._session.worker import Work, Worker, with_main_held

_MAX_FAULTS = 3  # after which it stops watching: a fault that recurs would cost a pause each time


class JobSession(Session[JobRecorder]):
    def __init__(self, settings: Settings, role: Role, tick: Callable[[], float]) -> None:
        self.max_pause, self.vitals = settings.max_pause, Vitals()
        super().__init__(JobRecorder(settings, role, self.vitals), self._on_failed_work)
        self.worker = Worker(tick, self.max_pause, name_watching_thread)
        self.is_over = False  # only the closing record may still be taken
        self._faults = 0

    def stop(self) -> JobRecorder:
        self.is_over = True
        recorder = super().stop()
        recorder.line_search.abandon()
        return recorder

    def pause(self, work: Work, min_seconds: float = 0.0) -> None:
        """From a thread of the program's: wait for the worker to do this. After the longest pause, both go on."""
        self.worker.run(partial(self.run, work, self.max_pause), max(self.max_pause, min_seconds))

    def pause_main(self, work: Work, may_pause: Callable[[], bool] | None = None) -> None:
        """From the worker: do this while the main thread waits."""
        with_main_held(partial(self.run, work, self.max_pause), self.max_pause, may_pause or self.may_pause)

    def may_pause(self) -> bool:
        """Ask on the thread that is to wait, since only that one knows whether it is capturing a CUDA graph."""
        try:
            if is_capturing_graph():
                return False
            self.vitals.measure_room()
        except Exception as error:  # the device has failed, which the program will find out for itself
            if is_the_programs(error):
                raise
        return True

    def note_fault(self, error: Exception) -> None:
        gap = gap_for(error, self.steps)
        is_new, is_fault = self.recorder.note_gap(gap), gap.cause == "letgo_fault"
        self._faults += is_fault
        self.is_over |= self._faults >= _MAX_FAULTS
        with suppress(Exception):
            self.recorder.line_search.abandon()
            if is_new or is_fault:
                say(warning_for(gap, self.is_over))

    def _on_failed_work(self, error: Exception) -> None:
        self.note_fault(error)
        with suppress(Exception):
            self.recorder.record_gaps(self.steps)
