"""Runs a child process that may be slow, noisy or stuck."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

MAX_SECONDS = 1800
MAX_OUTPUT = 1 << 18
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")

Status = Callable[[str], None]


class Unusable(Exception):
    """One version of the code cannot be installed, checked out or run. The message is one line."""


@dataclass(frozen=True)
class Finished:
    status: int
    output: str  # the end of stdout and stderr together

    def reason(self) -> str:
        if self.status < 0:
            return f"killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        lines = self.output.strip().splitlines()
        return lines[-1].strip()[:300] if lines else f"exit status {self.status}"


def run(
    command: Sequence[str],
    tick: Callable[[], None],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    seconds: float = MAX_SECONDS,
) -> Finished:
    # A file, not a pipe: a worker that outlives the child would hold a pipe open.
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd=cwd)
        deadline = time.monotonic() + seconds
        try:
            while child.poll() is None:
                tick()
                if time.monotonic() > deadline:
                    raise Unusable(f"stopped after {seconds:g} seconds")
                try:
                    child.wait(0.5)
                except subprocess.TimeoutExpired:
                    continue
        finally:
            child.kill()
            child.wait()
        log.seek(max(0, log.seek(0, os.SEEK_END) - MAX_OUTPUT))
        return Finished(child.returncode, _COLOUR.sub("", log.read().decode(errors="replace")))
