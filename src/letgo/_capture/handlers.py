"""Tells an exception that the program's signal handler raised, in the middle of letgo's code, from letgo's own."""

import signal
import traceback
from itertools import pairwise
from types import FrameType

from letgo._capture import _heap
from letgo._model.places import OWN_FOLDER


class suppress_own:
    """Like `contextlib.suppress`, but not for a handler's exception. An alarm's TimeoutError is an OSError too.

    As a generator, it would leave a cycle from Python 3.12 on, which holds the frames of all its callers.
    """

    def __init__(self, kind: type[Exception]) -> None:
        self._kind = kind

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, self._kind) and not is_the_programs(error)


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
