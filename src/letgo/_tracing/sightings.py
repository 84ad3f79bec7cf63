"""Where something was seen to happen, and whom that blames."""

from types import FrameType
from typing import NamedTuple

from letgo._catalogue.keepers import is_keeper, is_wrapper
from letgo._model.places import OWN_FOLDER, library_of
from letgo._model.report import Culprit, Evidence

_DEPTH = 48


class Place(NamedTuple):
    file: str
    line: int
    function: str

    def culprit(self, evidence: Evidence) -> Culprit:
        return Culprit(*self, evidence)


Stack = tuple[Place, ...]  # innermost first


class Watch:
    """Looks at one thing after each line."""

    def look(self, frame: FrameType, line: int) -> None:
        raise NotImplementedError

    def culprits(self) -> list[Culprit]:
        """Best first. Asked once the traced call is over."""
        raise NotImplementedError

    def close(self) -> None:
        """Break any loop through this watch, which would keep the program's objects until a collection."""


def stack_of(frame: FrameType, line: int) -> Stack:
    places = [Place(frame.f_code.co_filename, line, frame.f_code.co_qualname)]
    caller = frame.f_back
    while caller and len(places) < _DEPTH and not caller.f_code.co_filename.startswith(OWN_FOLDER):
        places.append(Place(caller.f_code.co_filename, caller.f_lineno or 0, caller.f_code.co_qualname))
        caller = caller.f_back
    return tuple(places)


def blame(stack: Stack, evidence: Evidence = "observed", of_callback: bool = True) -> list[Culprit]:
    """The line itself, or the caller of a function whose job is to keep things; then the user's line that led there."""
    callers = (at for at, place in enumerate(stack) if not is_keeper(place.file, place.function, of_callback))
    at = next((at for at in callers if not (at and is_wrapper(stack[at].file, stack[at].function))), 0)
    # Where a library calls the user's code back, that code is to blame, whatever its name.
    callbacks = (up for up in range(at) if _is_users(stack[up]) and library_of(stack[up + 1].file))
    at = next(callbacks, at)
    own = (place for place in stack if _is_users(place))
    return [place.culprit(evidence) for place in dict.fromkeys([stack[at], next(own, stack[at])])]


def _is_users(place: Place) -> bool:
    return not library_of(place.file) and not is_keeper(place.file, "")
