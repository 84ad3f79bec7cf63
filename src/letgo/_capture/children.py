"""The processes below this one, of whatever language, and their sizes."""

import os
import posix
from collections.abc import Iterator
from dataclasses import replace

from letgo._capture.handlers import suppress_own
from letgo._capture.procfs import names_in, process_sizes, read_fields, read_text
from letgo._model import _clock, files
from letgo._model.capture import Capture
from letgo._model.host import Child

_THREAD_NAME = "letgo"
_PROPORTIONAL_SECONDS = 0.5  # for a capture; the kernel walks a child's page tables to give its proportional size


def name_watching_thread() -> None:
    """By this name the parent knows that the process reports on itself."""
    with suppress_own(OSError), files.open("/proc/thread-self/comm", "wb", buffering=0) as name:
        name.write(_THREAD_NAME.encode())


def unwatched_bytes() -> int:
    return sum(process_sizes(pid)[2] for pid, _ in _descendants(of_watched=False))


def with_children(capture: Capture) -> Capture:
    return replace(capture, host=capture.host and replace(capture.host, children=_measure_children()))


def _measure_children() -> tuple[Child, ...]:
    """Once the time is up, a child is taken to share as much of its memory as those before it."""
    children, deadline, proportional, resident = [], _clock.monotonic() + _PROPORTIONAL_SECONDS, 0, 0
    for pid, is_watched in _descendants(of_watched=True):
        _, size, private = process_sizes(pid)
        share = read_fields(f"/proc/{pid}/smaps_rollup").get("Pss") if _clock.monotonic() < deadline else None
        if share is None:
            share = size * proportional // resident if resident else size
        proportional, resident = proportional + share, resident + size
        if size:
            children.append(Child(pid, _executable(pid), share, private, is_watched))
    return tuple(children)


def _descendants(of_watched: bool) -> Iterator[tuple[int, bool]]:
    queue = [(os.getpid(), False)]
    for at, (pid, is_watched) in enumerate(queue):
        threads = [f"/proc/{pid}/task/{name}" for name in names_in(f"/proc/{pid}/task")]
        if at:
            is_watched = is_watched or any(read_text(f"{thread}/comm").strip() == _THREAD_NAME for thread in threads)
            if is_watched and not of_watched:
                continue
            yield pid, is_watched
        queue += ((int(child), is_watched) for thread in threads for child in read_text(f"{thread}/children").split())


def _executable(pid: int) -> str:
    """Not the process's title or arguments, which may hold the user's data."""
    with suppress_own(OSError):
        return posix.readlink(f"/proc/{pid}/exe").rpartition("/")[2]
    return ""
