"""Keeps letgo's own troubles from the program."""

import os
import posix  # pyfakefs leaves it alone
import sys
import traceback

from letgo._capture.handlers import suppress_own
from letgo._capture.identity import this_process
from letgo._render.terminal import printable

is_silent = False  # in a process that letgo is attached to, whose stderr is not the user's terminal


def say(*lines: str) -> None:
    """Write to stderr in one piece, past whatever the program has put in place of sys.stderr."""
    process = this_process()
    rank = f"rank {process.rank}: " if process.world_size > 1 else ""
    text = f"letgo: {rank}" + "\n       ".join(map(printable, lines))
    if sys.__stderr__ is not None and not is_silent:
        with suppress_own(OSError):
            # If the program closed stderr, the next file that it opened has that number, but is not inheritable.
            if posix.get_inheritable(2):
                posix.write(2, f"{text}\n".encode(errors="backslashreplace"))


def describe_fault(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    where = f" at {os.path.basename(frames[-1][0].f_code.co_filename)}:{frames[-1][1]}" if frames else ""
    return f"{type(error).__name__}{where}"
