"""The supervisor's part of the record: what the processes could not write, and how the command ended."""

import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from letgo._capture.host import count_kills, kill_since
from letgo._formats.capture_file import SUFFIX, read_front, write_capture
from letgo._model.capture import Capture
from letgo._model.errors import InputError
from letgo._model.graph import Graph
from letgo._model.job_state import AT_START, OUTCOME, JobState
from letgo._model.report import Limit
from letgo._model.units import MIB
from letgo._session.job.inbox import Inbox
from letgo._session.job.store import file_name

_RESERVED_BYTES = MIB  # a record without its heap takes a few KiB, so this is enough for a node's ranks


class Closing:
    """Made before the command starts, while the disk has room."""

    def __init__(self, folder: str, job: str) -> None:
        self._folder, self._job = folder, job
        self._inbox = Inbox(job, os.environ.get("TMPDIR", "/tmp"))
        self.address = self._inbox.address
        self._reserve, self._kills = ExitStack(), count_kills()
        with suppress(OSError):  # the file has no name, so it goes with this process
            reserve = self._reserve.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))  # noqa: SIM115
            reserve.write(os.urandom(_RESERVED_BYTES))  # zeros might be compressed away

    def write(self, status: int, limits: tuple[Limit, ...]) -> list[Capture]:
        """Returns the records that could not be written even now."""
        received = _latest(self._inbox.records())
        self.close()
        state = JobState(self._job, status=status, kill=kill_since(self._kills))
        outcome = Capture(Graph(), time=time.time(), reason=OUTCOME, limits=limits, job_state=state)
        records = {file_name(record, "last"): record for record in received if not self._is_outdated(record, received)}
        unwritten = []
        for name, record in (records | {f"{self._job}-{OUTCOME}{SUFFIX}": outcome}).items():
            try:
                os.makedirs(self._folder, exist_ok=True)
                write_capture(record, os.path.join(self._folder, name))
            except OSError:
                unwritten.append(record)
        return unwritten

    def close(self) -> None:
        self._inbox.close()
        with suppress(OSError):
            self._reserve.close()

    def _is_outdated(self, record: Capture, received: Sequence[Capture]) -> bool:
        """By a later record of its process. A command that calls exec() before any work goes on under a new key."""

        def outdates(other: Capture) -> bool:
            same = other.process.pid == record.process.pid if record.reason == AT_START else _key(other) == _key(record)
            return same and other.time > record.time

        mark = f"-{record.process.pid}x"
        with suppress(OSError):
            for name in os.listdir(self._folder):
                with suppress(InputError):
                    ours = name.startswith(f"{self._job}-") and mark in name
                    if ours and outdates(read_front(os.path.join(self._folder, name))):
                        return True
        return any(map(outdates, received))


def _latest(records: Iterable[Capture]) -> list[Capture]:
    """Of each process, with the last that it concluded."""
    latest: dict[str, Capture] = {}
    for record in records:
        before = latest.get(_key(record), record)
        latest[_key(record)] = replace(record, conclusion=record.conclusion or before.conclusion)
    return list(latest.values())


def _key(record: Capture) -> str:
    return record.job_state.key if record.job_state else ""
