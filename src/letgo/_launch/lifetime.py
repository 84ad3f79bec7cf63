"""Starts this process's watcher, renews it in forked children, and ends it at exit."""

import atexit
import contextlib
import os
import signal
import sys
from typing import Any

from letgo._capture.backends.ledger.library import INJECTION
from letgo._capture.backends.ledger.recording import start_ledger
from letgo._capture.backends.torch_cuda import observe_cuda_ooms
from letgo._capture.backends.torch_private import keep_from_compiler
from letgo._capture.identity import DISTRIBUTED, follow_process_groups
from letgo._capture.imports import when_imported
from letgo._capture.labels import loaded
from letgo._model.report import Limit
from letgo._session import marks
from letgo._session.guard import Guard
from letgo._session.job.children import follow_workers
from letgo._session.job.settings import DEFAULT_FOLDER, Settings, inherited_settings
from letgo._session.job.step_function import follow_function
from letgo._session.job.sweeps import Sweeps
from letgo._session.job.watcher import FRAMEWORKS, Watcher
from letgo._session.optimizers import follow_optimizers


def watch_as_inherited() -> None:
    """At the start of a Python process under `run` or `exec`."""
    if settings := inherited_settings():
        _watch(settings)


def watch_as_worker() -> None:
    folder = os.path.abspath(os.environ.get("LETGO_FOLDER") or DEFAULT_FOLDER)
    _watch(inherited_settings() or Settings(folder, step=os.environ.get("LETGO_STEP", "")))


def _watch(settings: Settings) -> None:
    if not marks.watched:
        _Lifetime(settings)  # its hooks keep it alive
        marks.watched = True


class _Lifetime:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        is_main = os.getppid() == settings.supervisor
        self._watcher = Watcher(settings, is_main)
        self._forked, self._held = False, False
        if settings.signal and signal.getsignal(settings.signal) == signal.SIG_DFL:  # mpirun and srun reset it
            with contextlib.suppress(ValueError):  # not on the main thread
                signal.signal(settings.signal, signal.SIG_IGN)
        if settings.step:
            marks.marked = True
            follow_function(settings.step)
        marks.listen(self._on_step)
        follow_optimizers()
        follow_workers(lambda pid, status: self._watcher.on_worker_failure(pid, status))
        for name in FRAMEWORKS:
            when_imported(name, lambda _: start_ledger())
        when_imported("torch", self._on_torch)
        when_imported(DISTRIBUTED, follow_process_groups)
        self._guard = Guard(settings.guard, settings.guard_every or None, quiet=True) if settings.guard else None
        atexit.register(self._finish)
        os.register_at_fork(before=self._before_fork, after_in_parent=self._after_fork, after_in_child=self._renew)
        self._watcher.start()
        if is_main or INJECTION in os.environ:  # or the driver would start it, for a file and without Python's lines
            start_ledger()

    def _on_torch(self, torch: Any) -> None:
        for function in self._on_refusal, Sweeps.on_collection, self._before_fork, self._after_fork, self._renew:
            keep_from_compiler(function.__code__)
        observe_cuda_ooms(torch, self._on_refusal)

    def _on_step(self) -> None:
        if self._forked:
            self._forked = False
            if finalize := loaded("multiprocessing.util").get("Finalize"):  # its children skip atexit
                finalize(None, self._finish, exitpriority=-1000)
        self._watcher.on_step()

    def _on_refusal(self, device: int, size: int, limit: int, free: int) -> None:
        self._watcher.on_refusal(device, size, limit, free, sys._getframe().f_back)

    def _finish(self) -> None:
        guard = self._guard
        if guard:
            guard.close()
        self._watcher.finish((Limit("guarded", f"{guard}."),) if guard and guard.collections else ())

    def _before_fork(self) -> None:
        self._held = self._watcher.hold_still()

    def _after_fork(self) -> None:
        if self._held:
            self._held = False
            self._watcher.carry_on()

    def _renew(self) -> None:
        self._watcher.abandon()
        self._watcher, self._forked, self._held = Watcher(self._settings, is_main=False), True, False
