"""What is observed about a peak: who holds it, and what replays of edits save. Numbers and facts only."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from letgo._model.history import Frame
from letgo._model.peak import Category, Cause, Edit, Fit
from letgo._model.suspect import Reference

NOWHERE = Frame("", 0, "")
CHUNKS = 8  # into which a line's work is split, in the replay of a `temporary`


class Claim(NamedTuple):
    """Why a buffer is alive. Buffers with equal claims are one holder."""

    kind: Literal["variable", "saved", "temporary", "made", "line", "backward", "workspace", "unknown"]
    category: Category
    subject: str = ""  # the variable's expression, the module that saved it, or the operator that made it
    place: Frame = NOWHERE  # the line; for a library's variable, its function


class Change(NamedTuple):
    """From one moment until before another, an edit takes this many of a buffer's bytes away, or adds them."""

    buffer: int
    start: int
    end: int
    size: int


@dataclass(frozen=True)
class Saving:
    cause: Cause
    edits: tuple[Edit, ...]
    changes: tuple[Change, ...]
    places: tuple[Frame, ...]  # the lines to blame, the best first
    sure: bool  # the source or the whole run shows that the edit is harmless
    saved: int = 0  # the fall of the whole peak
    held: int = 0  # the bytes that the edit takes from the present peak
    until: Frame = NOWHERE  # where the bytes are freed at present, or next used
    references: tuple[Reference, ...] = ()  # the path to the largest buffer
    in_optimizer: bool = False


@dataclass(frozen=True)
class Course:
    """The step around a peak, at some of its moments."""

    positions: tuple[int, ...]
    claims: tuple[Claim | None, ...]  # None stands for all the others
    sizes: tuple[tuple[int, ...], ...]  # for each claim
    wasted: tuple[tuple[int, ...], ...]
    after: tuple[int, ...]
    places: tuple[Frame, ...]
    top: int


@dataclass(frozen=True)
class Shortfall:
    """The request that ended the program."""

    requested: int
    level: int
    known_room: int  # a level that the device is known to allow
    capacity: int | None  # a level that it is known not to pass
    place: Frame
    together: int  # what all the listed edits would take from that moment

    @property
    def fits(self) -> bool | None:
        """Whether it would be granted after the edits; None if that is not known."""
        needed = self.level + self.requested - self.together
        return True if needed <= self.known_room else False if self.capacity and needed > self.capacity else None


@dataclass(frozen=True)
class PeakObservation:
    device: str
    size: int
    at: Frame
    work: str
    claims: tuple[tuple[Claim, int], ...]
    savings: tuple[Saving, ...] = ()
    together: int = 0  # the fall of the peak with all of those edits
    fit: Fit | None = None
    course: Course | None = None
    shortfall: Shortfall | None = None
