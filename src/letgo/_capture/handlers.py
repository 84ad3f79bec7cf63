"""Tells an exception that the program's signal handler raised, in the middle of letgo's code, from letgo's own."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from types import FrameType

from letgo._capture import _heap
from letgo._capture.labels import OWN_FOLDER


@contextmanager
def suppress_own(kind: type[Exception]) -> Iterator[None]:
    """Like `contextlib.suppress`, but not for a handler's exception. An alarm's TimeoutError is an OSError too."""
    try:
        yield
    except kind as error:
        if is_the_programs(error):
            raise


def is_the_programs(error: BaseException) -> bool:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(frame.f_code in codes for frame in frames) or any(_interrupts(*pair) for pair in pairwise(frames))


def _interrupts(caller: FrameType, frame: FrameType) -> bool:
    """A handler is given the frame that it interrupts, which shows even after it has put another in its place."""
    values = [value for _, name, value in _heap.references(frame) if name in frame.f_code.co_varnames]
    values += [item for value in values if type(value) is tuple for item in value]
    return not frame.f_code.co_filename.startswith(OWN_FOLDER) and any(value is caller for value in values)
