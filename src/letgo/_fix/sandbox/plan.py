"""What to run in a sandbox, and what came of it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

MAX_TEXT_BYTES = 16 << 20  # of a written file that is compared line by line


class NoSandbox(Exception):
    """This machine does not allow that kind of sandbox."""


@dataclass(frozen=True)
class Plan:
    command: Sequence[str]
    env: Mapping[str, str]
    files: Mapping[Path, bytes]  # what the command finds in place of the user's files
    records: Path  # the one folder in which writes last
    scratch: Path
    project: Path  # has the working directory in it
    network: bool = False


@dataclass(frozen=True)
class Ran:
    status: int
    stdout: str
    stderr: str
    written: Mapping[str, str] = field(default_factory=dict)  # each file's text, or its digest

    def reason(self) -> str:
        lines = [line for line in self.stderr.strip().splitlines() if not line.startswith("letgo: ")]
        ending = f"signal {-self.status}" if self.status < 0 else f"status {self.status}"
        return f"{ending}: {lines[-1].strip()[:300]}" if lines else ending


def content_of(path: str) -> str:
    """A digest begins with a NUL, which no text has."""
    with open(path, "rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
        if len(data) <= MAX_TEXT_BYTES and b"\0" not in data:
            return data.decode(errors="surrogateescape")
        file.seek(0)
        return "\0" + hashlib.file_digest(file, "sha256").hexdigest()
