"""Numbers the distinct Python stacks of a snapshot."""

import re
from typing import Any, NamedTuple

from letgo._formats.snapshot.fields import expect, items, number
from letgo._model.errors import InputError
from letgo._model.history import NO_STACK, Frame, Stack

MAX_DEPTH, MAX_NAME = 10_000, 500
_MAX_CACHED = 2_000_000  # frame references; in a file that shares no frames the cache would only grow
_NATIVE_FILE = re.compile(
    r"(^\?*|\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inc|tcc|rs|S|o|so[.\d]*|dylib|dll)|<artificial>|<built-in>)$"
)
_NATIVE_FUNCTION = re.compile(r"(\?*$|_start$|_?Py[A-Za-z]*_[A-Za-z])")
_INTERPRETER = "PyEval_EvalFrame"


class _Entry(NamedTuple):
    frame: Frame
    python: bool | None  # None where its name does not say: a script without a suffix, or an executable


class Stacks:
    def __init__(self) -> None:
        self._numbers: dict[Stack, int] = {(): NO_STACK}
        # PyTorch shares one dict among equal frames, so identities find a stack without reading it.
        self._by_identity: dict[tuple[int, ...], int] = {}
        self._frames: dict[int, _Entry] = {}
        self._cached = 0

    def all(self) -> tuple[Stack, ...]:
        return tuple(self._numbers)

    def number(self, frames: Any) -> int:
        if type(frames) is not list:
            frames = items(frames, "frames")
        if len(frames) > MAX_DEPTH:
            raise InputError(f"it has a stack of {len(frames):,} frames; the limit is {MAX_DEPTH:,}")
        key = tuple(map(id, frames))
        found = self._by_identity.get(key)
        if found is None:
            if self._cached > _MAX_CACHED:
                self._by_identity, self._frames, self._cached = {}, {}, 0
            stack = _python_frames(list(map(self._entry, frames)))
            found = self._by_identity[key] = self._numbers.setdefault(stack, len(self._numbers))
            self._cached += len(key)
        return found

    def _entry(self, record: Any) -> _Entry:
        if id(record) not in self._frames:
            expect(record, dict, "a frame")
            file = expect(record.get("filename") or "", str, "a frame's filename")[-MAX_NAME:]
            function = expect(record.get("name") or "", str, "a frame's name")[:MAX_NAME]
            line = record.get("line")
            # Python has no line for some instructions, and PyTorch stores its -1 unsigned.
            line = 0 if type(line) is int and not 0 <= line < 1 << 31 else number(record, "line", "a frame", 0)
            frame = Frame(file.replace("\\", "/"), line, function)
            self._frames[id(record)] = _Entry(frame, _is_python(frame))
            self._cached += 10
        return self._frames[id(record)]


def _is_python(frame: Frame) -> bool | None:
    if _NATIVE_FILE.search(frame.file) or "::" in frame.function:
        return False
    if frame.file.endswith((".py", ">")):
        return True
    return None if frame.line and not _NATIVE_FUNCTION.match(frame.function) else False


def _python_frames(entries: list[_Entry]) -> Stack:
    """Without debugging information, torch gives a native frame its binary for a file and its offset for a line.

    It puts each Python frame just before one of the interpreter's loop, and those left over after all native frames.
    """
    if any(entry.python is None for entry in entries):
        binaries = {entry.frame.file for entry in entries if entry.python is False}
        last = max((at for at, entry in enumerate(entries) if entry.frame.file in binaries), default=-1)
        entries = [
            _Entry(frame, frame.file not in binaries and (at > last or _INTERPRETER in entries[at + 1].frame.function))
            if python is None
            else _Entry(frame, python)
            for at, (frame, python) in enumerate(entries)
        ]
    return tuple(frame for frame, python in entries if python)
