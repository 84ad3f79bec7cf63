"""Keeps letgo's own troubles from the program."""

import contextlib
import os
import signal
import sys
import traceback

from letgo._capture.identity import this_process
from letgo._render.terminal import printable


def say(*lines: str) -> None:
    """Write to stderr in one piece, past whatever the program has put in place of sys.stderr."""
    process = this_process()
    rank = f"rank {process.rank}: " if process.world_size > 1 else ""
    text = f"letgo: {rank}" + "\n       ".join(map(printable, lines))
    if sys.__stderr__ is not None:
        with contextlib.suppress(OSError):
            os.write(2, f"{text}\n".encode(errors="backslashreplace"))


def is_the_programs(error: BaseException) -> bool:
    """Whether it came from a signal handler, which Python may run in the middle of letgo's code."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def describe_fault(error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    where = f" at {os.path.basename(frames[-1][0].f_code.co_filename)}:{frames[-1][1]}" if frames else ""
    return f"{type(error).__name__}{where}"
