"""Watches a process from start-up to exit, and each child that it forks."""

import contextlib
import os
import signal
import sys

from letgo._capture import _interrupts
from letgo._capture.backends.ledger.library import INJECTION
from letgo._capture.backends.ledger.recording import start_ledger
from letgo._capture.identity import DISTRIBUTED, follow_process_groups
from letgo._capture.imports import when_imported
from letgo._capture.labels import loaded
from letgo._capture.servers import is_forked_by_server
from letgo._launch import by_variable
from letgo._launch.environment import inherited_settings
from letgo._launch.step_function import follow_function
from letgo._model.job_state import Role
from letgo._model.report import Limit
from letgo._session import marks
from letgo._session.guard import Guard
from letgo._session.hooks import on_exit, on_fork
from letgo._session.job.gaps import uncaught_error
from letgo._session.job.settings import DEFAULT_FOLDER, Settings
from letgo._session.job.watcher import FRAMEWORKS, JobWatcher
from letgo._session.steps import on_step

_LAST = -1000  # a priority among multiprocessing's finalizers; its own go down to -100


def watch_as_inherited() -> None:
    """At the start of a Python process under `run`, `exec` or LETGO_WATCH."""
    if settings := inherited_settings():
        _watch(settings)
    elif os.environ.get("LETGO_WATCH", "") not in ("", "0"):
        _watch(by_variable.lead_new_job())


def watch_as_worker() -> None:
    folder = os.path.abspath(os.environ.get("LETGO_FOLDER") or DEFAULT_FOLDER)
    _watch(inherited_settings() or Settings(folder, step=os.environ.get("LETGO_STEP", "")))


def _watch(settings: Settings) -> None:
    if not marks.watched:
        _Lifetime(settings)  # its hooks keep it alive
        marks.watched = True


class _Lifetime:
    """What it installs itself, forked children inherit. Each of them gets a watcher of its own."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._is_new_fork = settings, False
        is_main = self._leads or 0 < settings.supervisor == os.getppid()
        if self._leads:
            by_variable.report_at_exit(settings)
        if settings.signal and signal.getsignal(settings.signal) == signal.SIG_DFL:  # mpirun and srun reset it
            with contextlib.suppress(ValueError):  # not on the main thread
                signal.signal(settings.signal, signal.SIG_IGN)
        if settings.step:
            marks.marked = True
            follow_function(settings.step)
        for name in FRAMEWORKS:
            when_imported(name, lambda _: start_ledger())
        when_imported(DISTRIBUTED, follow_process_groups)
        self._watcher = JobWatcher(settings, "command" if is_main else self._role(), is_main)
        self._watcher.start()
        self._guard = Guard(settings.guard, settings.guard_every or None, quiet=True) if settings.guard else None
        self._hooks = contextlib.ExitStack()
        for hook in on_step(self._on_step), on_exit(self._finish), on_fork("after_in_child", self._renew):
            self._hooks.enter_context(hook)
        if is_main or INJECTION in os.environ:  # or the driver would start it, for a file and without Python's lines
            start_ledger()

    @property
    def _leads(self) -> bool:
        return os.getpid() == self._settings.leader

    def _role(self) -> Role:
        """Of a process that is not the command. Ask at its start, since multiprocessing replaces sys.argv."""
        if not self._settings.supervisor and not self._settings.leader:
            return "unsupervised"
        return "helper" if sys.argv[:1] == ["-c"] else "child"

    def _on_step(self) -> None:
        if self._is_new_fork:
            self._is_new_fork = False
            if finalize := loaded("multiprocessing.util").get("Finalize"):  # its children skip atexit
                finalize(None, self._finish, exitpriority=_LAST)

    def _finish(self) -> None:
        guard = self._guard
        if guard:
            guard.close()
        error = uncaught_error()
        if self._leads and not self._watcher.has_news() and not by_variable.has_records(self._settings):
            self._watcher.stop()
            by_variable.leave_no_trace(self._settings)
        _interrupts.park_other_threads()  # the program's exit handlers have removed what its daemon threads use
        try:
            self._watcher.finish(error, (Limit("guarded", f"{guard}."),) if guard and guard.collections else ())
        finally:
            _interrupts.unpark_threads()
        by_variable.report_now_if_interrupted(error)
        self._hooks.close()

    def _renew(self) -> None:
        self._watcher.stop()
        self._watcher, self._is_new_fork = JobWatcher(self._settings, self._role()), True
        self._watcher.start(from_first_step=not is_forked_by_server())
