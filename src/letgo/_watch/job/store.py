"""One process's captures, on disk. They are not kept in memory, where later captures would walk them."""

import contextlib
import os
import re
from dataclasses import dataclass

from letgo._formats.atomic import write_atomically
from letgo._formats.capture_file import SUFFIX, encode, read_capture
from letgo._model.capture import Capture
from letgo._model.errors import InputError
from letgo._model.logbook import AT_STEP, BY_TIME, ON_REQUEST
from letgo._model.units import MIB, format_bytes
from letgo._watch.job.shield import say

MAX_BYTES = 256 * MIB
_KEPT = {AT_STEP: 4, BY_TIME: 4, ON_REQUEST: 2}  # of each other kind, one


@dataclass
class _File:
    path: str
    reason: str
    time: float
    size: int = 0


class Store:
    def __init__(self, folder: str, job: str, key: str) -> None:
        self._folder, self._job, self._key = folder, job, key
        self._files: list[_File] = []
        self._count = 0
        self._warned = False

    def __bool__(self) -> bool:
        return self._count > 0

    def save(self, capture: Capture) -> str | None:
        """Write the capture, or write it again with more in it. Returns the path, unless that failed."""
        file = next((file for file in self._files if file.time == capture.time), None) or self._name(capture)
        data = encode(capture)
        if len(data) > MAX_BYTES // 2:
            self._warn(f"a capture of {format_bytes(len(data))} is too large to keep")
            return None
        try:
            os.makedirs(self._folder, exist_ok=True)
            write_atomically(file.path, data)
        except OSError as error:
            self._warn(f"cannot write captures to {self._folder}: {error.strerror}")
            return None
        file.size = len(data)
        if file not in self._files:
            self._files.append(file)
        self.keep(capture.reason, _KEPT.get(capture.reason, 1))
        while sum(file.size for file in self._files) > MAX_BYTES:
            self._remove(self._files[0])
        return file.path

    def load(self, but: Capture | None = None) -> list[Capture]:
        """Oldest first, with `but` last in place of its file."""
        captures = []
        for file in self._files:
            with contextlib.suppress(InputError):  # someone has tidied up
                captures += [] if but and file.time == but.time else [read_capture(file.path)]
        return [*captures, but] if but else captures

    def keep(self, reason: str, count: int) -> None:
        """Remove all but the newest captures of a kind."""
        for file in [file for file in reversed(self._files) if file.reason == reason][count:]:
            self._remove(file)

    def _name(self, capture: Capture) -> _File:
        self._count += 1
        process = capture.process
        host = re.sub(r"[^\w-]", "_", process.host.partition(".")[0])[:40]
        name = f"{self._job}-rank{process.rank}-{host}-{self._key}-{self._count:04}-{capture.reason}{SUFFIX}"
        return _File(os.path.join(self._folder, name), capture.reason, capture.time)

    def _remove(self, file: _File) -> None:
        self._files.remove(file)
        with contextlib.suppress(OSError):
            os.unlink(file.path)

    def _warn(self, problem: str) -> None:
        if not self._warned:
            say(f"{problem}. The program goes on, but the report may miss leaks.")
        self._warned = True
