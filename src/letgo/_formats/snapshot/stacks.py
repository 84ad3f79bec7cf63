"""Numbers the distinct Python stacks of a snapshot."""

import re
from typing import Any

from letgo._formats.snapshot.fields import expect, items, number
from letgo._model.errors import InputError
from letgo._model.history import NO_STACK, Frame, Stack

MAX_DEPTH, MAX_NAME = 10_000, 500
_MAX_CACHED = 2_000_000  # frame references; in a file that shares no frames the cache would only grow
_NATIVE_FILE = re.compile(r"(^\?*|\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inc|tcc|rs|S|o|so[.\d]*|dylib|dll))$")


class Stacks:
    def __init__(self) -> None:
        self._numbers: dict[Stack, int] = {(): NO_STACK}
        # PyTorch shares one dict among equal frames, so identities find a stack without reading it.
        self._by_identity: dict[tuple[int, ...], int] = {}
        self._frames: dict[int, Frame | None] = {}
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
            stack = tuple(filter(None, map(self._frame, frames)))
            found = self._by_identity[key] = self._numbers.setdefault(stack, len(self._numbers))
            self._cached += len(key)
        return found

    def _frame(self, record: Any) -> Frame | None:
        """None for a C++ frame."""
        if id(record) not in self._frames:
            expect(record, dict, "a frame")
            file = expect(record.get("filename") or "", str, "a frame's filename")[-MAX_NAME:]
            function = expect(record.get("name") or "", str, "a frame's name")[:MAX_NAME]
            line = record.get("line")
            # Python has no line for some instructions, and PyTorch stores its -1 unsigned.
            line = 0 if type(line) is int and not 0 <= line < 1 << 31 else number(record, "line", "a frame", 0)
            native = _NATIVE_FILE.search(file) or "::" in function or not (line or file.endswith((".py", ">")))
            self._frames[id(record)] = None if native else Frame(file.replace("\\", "/"), line, function)
            self._cached += 10
        return self._frames[id(record)]
