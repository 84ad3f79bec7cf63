"""A file's new text: as a unified diff, and written in place."""

import difflib
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass

from letgo._edits.sources import MAX_SOURCE_BYTES, Source, Unreadable, read_bytes
from letgo._formats.atomic import write_atomically


@dataclass(frozen=True)
class Change:
    path: str
    source: Source  # as it was read
    lines: Sequence[str]

    @property
    def data(self) -> bytes:
        if "".join(self.source.lines).encode(self.source.encoding) != self.source.data:
            raise Unreadable(f"writing the file as {self.source.encoding} would change other bytes")
        return "".join(self.lines).encode(self.source.encoding)

    def diff(self, name: str) -> bytes:
        """In the file's own encoding and line ends, so that `patch` and `git apply` take it."""
        old, new = (io.BytesIO(data).readlines() for data in (self.source.data, self.data))
        before, after = (os.fsencode(f"{side}/{name}" + "\t" * (" " in name)) for side in "ab")
        lines = difflib.diff_bytes(difflib.unified_diff, old, new, before, after)
        return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def check_writable(change: Change) -> None:
    if read_bytes(change.path, MAX_SOURCE_BYTES) != change.source.data:
        raise Unreadable("the file changed while it was checked")
    if not os.path.isfile(change.path) or not os.access(change.path, os.W_OK):
        raise Unreadable("the file is read-only")


def save(change: Change) -> None:
    data = change.data
    check_writable(change)
    try:
        write_atomically(change.path, data)
    except OSError as error:
        raise Unreadable(f"cannot write the file: {error.strerror}") from None
