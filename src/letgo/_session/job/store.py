"""One process's captures, on disk. Only one that cannot be written stays in memory, and packed."""

import contextlib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass

from letgo._formats.atomic import write_atomically
from letgo._formats.capture_file import SUFFIX, decode, encode, read_capture
from letgo._model.capture import Capture
from letgo._model.errors import InputError
from letgo._model.job_state import AT_GAP, AT_STEP, BY_TIME, ON_REQUEST
from letgo._model.units import MIB
from letgo._session.job.inbox import send_record
from letgo._session.job.settings import Settings
from letgo._session.shield import say

MAX_BYTES = 256 * MIB  # of disk, for one process
_KEPT = {AT_STEP: 4, BY_TIME: 4, ON_REQUEST: 2}  # a series is judged on its last four; of other kinds, one is kept
_PIECE_BYTES = 256  # so small that no capture takes one for a buffer, and malloc's counter does not see it


class TooLargeError(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


@dataclass
class _File:
    path: str
    reason: str
    time: float
    size: int = 0
    unwritten: tuple[bytes, ...] = ()


class Store:
    def __init__(self, settings: Settings) -> None:
        self._folder, self._inbox = settings.folder, settings.inbox
        self._files: list[_File] = []
        self._newest_written = ""
        self._count = 0
        self.pinned: Collection[float] = ()  # the times of captures that stay, however many newer ones come
        self.failure = ""  # why a write last failed

    def __bool__(self) -> bool:
        return self._count > 0

    def save(self, capture: Capture) -> None:
        """Write the capture, or write it again with more in it."""
        file = next((file for file in self._files if file.time == capture.time), None) or self._name(capture)
        data = encode(capture)
        if len(data) > MAX_BYTES // 2:
            raise TooLargeError(len(data))
        file.size, file.unwritten = len(data), ()
        try:
            os.makedirs(self._folder, exist_ok=True)
            write_atomically(file.path, data)
            self._newest_written = file.path
        except OSError as error:
            file.unwritten = tuple(data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES))
            if capture.conclusion or capture.reason == AT_GAP:  # without its heap, any other would mislead
                send_record(self._inbox, capture)
            if not self.failure:
                say(f"cannot write captures to {self._folder}: {error.strerror}. They are kept in memory instead.")
            self.failure = error.strerror or "unknown error"
        if file not in self._files:
            self._files.append(file)
        self.keep(capture.reason, _KEPT.get(capture.reason, 1))
        while sum(file.size for file in self._files) > MAX_BYTES:
            self._remove(self._files[0])

    def path_of(self, capture: Capture) -> str | None:
        """None if it could not be written."""
        return next((file.path for file in self._files if file.time == capture.time and not file.unwritten), None)

    def load(self, but: Capture | None = None) -> list[Capture]:
        """Oldest first, with `but` last in place of its file."""
        captures = []
        for file in self._files:
            with contextlib.suppress(InputError):  # someone has tidied up
                captures += [] if but and file.time == but.time else [_read(file)]
        return [*captures, but] if but else captures

    def keep(self, reason: str, count: int) -> None:
        """Remove all but the newest captures of a kind."""
        for file in [file for file in reversed(self._files) if file.reason == reason][count:]:
            if file.time not in self.pinned:
                self._remove(file)

    def _name(self, capture: Capture) -> _File:
        self._count += 1
        return _File(os.path.join(self._folder, file_name(capture, f"{self._count:04}")), capture.reason, capture.time)

    def _remove(self, file: _File) -> None:
        self._files.remove(file)
        if self.failure and file.path == self._newest_written:
            return  # or nothing in the folder would show that this process was there
        with contextlib.suppress(OSError):
            os.unlink(file.path)


def file_name(capture: Capture, serial: str) -> str:
    assert capture.job_state
    process, state = capture.process, capture.job_state
    host = re.sub(r"[^\w-]", "_", process.host.partition(".")[0])[:40]
    return f"{state.job}-rank{process.rank}-{host}-{state.key}-{serial}-{capture.reason}{SUFFIX}"


def _read(file: _File) -> Capture:
    return decode(b"".join(file.unwritten), file.path) if file.unwritten else read_capture(file.path)
