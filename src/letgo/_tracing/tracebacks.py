"""Finds the `raise` that makes a stored exception's traceback grow."""

from types import FrameType, TracebackType

from letgo._capture import _heap
from letgo._model.report import Culprit
from letgo._tracing.probes import Pointer
from letgo._tracing.sightings import Place, Watch, blame

_traceback_of = BaseException.__dict__["__traceback__"].__get__


class RaiseWatch(Watch):
    def __init__(self, error: Pointer) -> None:
        self._error, self._old = error, error.read(_traceback_of, id)

    def look(self, frame: FrameType, line: int) -> None:
        """The traceback keeps its own record."""

    def culprits(self) -> list[Culprit]:
        places: list[Place] = []
        held = [self._error.read(_traceback_of)]
        entry: TracebackType | None = held[0]
        while entry is not None and id(entry) != self._old:
            places.append(Place(entry.tb_frame.f_code.co_filename, entry.tb_lineno, entry.tb_frame.f_code.co_qualname))
            entry = entry.tb_next
        del entry
        _heap.drop(held)
        return blame(tuple(places[::-1])) if places else []
