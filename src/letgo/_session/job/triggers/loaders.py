"""Watches a DataLoader's worker, with each batch as a step.

A loader has many workers that do the same, and new ones in each epoch. So each only reads its size, and the first whose
size climbs is captured in place of all.
"""

import posix
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from letgo._capture.backends.torch_private import LOADER_FETCH, LOADER_WORKER, loader_worker
from letgo._capture.copies import private_bytes
from letgo._capture.handlers import is_the_programs
from letgo._capture.labels import loaded
from letgo._capture.procfs import PAGE_BYTES, process_sizes, start_time
from letgo._judge.policy import MIN_WORKER_BYTES
from letgo._model.host import PRIVATE
from letgo._model.job_state import AT_STEP, LoaderWorker
from letgo._model.report import fingerprint
from letgo._model.units import MIB
from letgo._session.budget import TimeBudget
from letgo._session.hooks import Trigger, on_import, patched
from letgo._session.job.session import JobSession
from letgo._session.job.settings import Settings

_WARM_UP_BATCHES = 2  # which import the decoders and open the files
_READING_BYTES = 8 * MIB  # of faults, for another reading to be worth its cost
_FREE_SECONDS, _SHARE = 0.1, 0.01
_RISES = 3  # to new heights; one jump is a file that was opened, or a collection


class LoaderTrigger:
    def __init__(self, session: JobSession, settings: Settings, on_step: Callable[[], None]) -> None:
        self._session, self._settings, self._on_step = session, settings, on_step
        self._climb = _Climb()
        self._worker: LoaderWorker | None = None
        self._batches = self._tier = 0

    def watching(self) -> Trigger:
        return on_import(LOADER_WORKER, lambda module: _on_worker_start(module, self._begin))

    def _begin(self) -> None:
        session, fetcher = self._session, loaded(LOADER_FETCH).get("_BaseDatasetFetcher")
        if session.is_over or fetcher is None:
            return
        try:
            self._worker = loader_worker()
            session.start([patched(fetcher, "auto_collation", _Announcing(self._on_batch))])
            if not session.worker.is_running:  # by this thread, the parent knows that the worker reports on itself
                session.start([session.worker])
        except Exception as error:  # as when no thread can be started; the parent then reads the worker's size
            if is_the_programs(error):
                raise

    def _on_batch(self) -> None:
        session, vitals = self._session, self._session.vitals
        self._batches += 1
        has_own_steps = session.steps and not vitals.loader
        if session.is_over or has_own_steps or self._batches <= _WARM_UP_BATCHES or not session.worker.is_running:
            return
        try:
            self._climb.read()
            if self._claim():
                vitals.loader = self._worker
            if vitals.loader:
                vitals.schedules[AT_STEP].note(session.steps + 1, {PRIVATE: self._climb.level})
        except Exception as error:
            if is_the_programs(error):
                raise
            session.is_over = True
        if vitals.loader:
            self._on_step()

    def _claim(self) -> bool:
        """Whether no worker like this has been captured at half of its rise. Each doubling has a file."""
        tier = (self._climb.rise // MIN_WORKER_BYTES).bit_length()
        if tier <= self._tier or self._climb.rises < _RISES or not self._worker:
            return False
        self._tier = tier
        parent = self._worker.parent
        kind = fingerprint(posix.uname().nodename, str(parent), start_time(parent), self._worker.dataset).partition(
            ":"
        )[2]
        path = f"{self._settings.folder}/.{self._settings.job}-loader-{kind}"
        is_first = bool(self._session.vitals.loader) or _create(f"{path}-{tier}")
        for other in range(1, tier + 2) if is_first else ():
            _create(f"{path}-{other}")
        return is_first


class _Climb:
    """Of the worker's private memory, which also rises as it copies its parent's pages."""

    def __init__(self) -> None:
        self.level = self.rise = self.rises = 0
        self._start = self._shared = 0
        self._copied: int | None = None  # at most, at the last reading of what is shared
        self._budget = TimeBudget(_FREE_SECONDS, _SHARE)

    def read(self) -> None:
        """The resident size is cheap. How much of it is shared is not, and changes only by faults that add no page."""
        resident = process_sizes()[2]
        copied = resource.getrusage(resource.RUSAGE_SELF).ru_minflt * PAGE_BYTES - resident
        if self._copied is None or (copied - self._copied >= _READING_BYTES and self._budget.allows()):
            with self._budget.spending():
                self._shared, self._copied = resident - private_bytes(), copied
        before, self.level = self.level, resident - self._shared
        self._start = self._start or self.level
        rise = min(before, self.level) - self._start
        self.rises += rise > self.rise
        self.rise = max(self.rise, rise)


class _Announcing:
    """Stands for an attribute that each fetch reads once. A wrapper would show in the tracebacks of the data set."""

    def __init__(self, on_read: Callable[[], None]) -> None:
        self._on_read = on_read

    def __get__(self, fetcher: object, kind: type | None = None) -> object:
        if fetcher is None:
            return self
        self._on_read()
        return vars(fetcher)["auto_collation"]

    def __set__(self, fetcher: object, value: object) -> None:
        vars(fetcher)["auto_collation"] = value


@contextmanager
def _on_worker_start(module: Any, callback: Callable[[], None]) -> Iterator[None]:
    """Each worker makes one watchdog, just before its first batch."""
    watchdog = vars(module).get("ManagerWatchdog")
    if watchdog is None:
        yield
        return
    initialise = watchdog.__init__

    def start(self: object, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        callback()

    with patched(watchdog, "__init__", start):
        yield


def _create(path: str) -> bool:
    with suppress(OSError):
        posix.close(posix.open(path, posix.O_CREAT | posix.O_EXCL | posix.O_WRONLY | posix.O_CLOEXEC, 0o666))
        return True
    return False
