"""What the judge makes of an observation."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from letgo._model.observation import Observation
from letgo._model.report import Kind, Severity


class Excuse(Enum):
    """Why something is a note. Whatever has no excuse is an error."""

    ASKED = auto()  # it answers a question
    HANDLED = auto()  # a failed request that the program got over
    NOT_GROWING = auto()
    RECORD = auto()  # small results that a program keeps on purpose
    SMALL = auto()
    ONE_OFF = auto()  # a cycle that was left once
    COLLECTED = auto()  # the collector keeps up with it
    RESERVED = auto()  # free memory that the allocator keeps
    SLOWING = auto()  # as a cache does that is filling up
    IN_USE = auto()  # data that the program gathers in order to read it
    SHELL = auto()
    ALLOWED = auto()  # by the user's allowance
    ADVICE = auto()  # an edit that would lower a peak

    # More calls or steps could remove these.
    UNSTEADY = auto()
    TOO_SHORT = auto()
    FEW_TESTS = auto()
    WARMING_UP = auto()
    EMPTIED_BEFORE = auto()
    LOW_WATER_LEVEL = auto()
    UNEVEN = auto()
    HEAP_SETTLING = auto()

    @property
    def provisional(self) -> bool:
        return self.value >= Excuse.UNSTEADY.value


@dataclass(frozen=True)
class Judgement:
    kind: Kind
    excuse: Excuse | None = None
    cause: str = ""  # of an oom, or of a peak
    threshold: int = 0  # the bytes that the excuse stays within, where the report names them

    @property
    def severity(self) -> Severity:
        return "note" if self.excuse else "error"

    @property
    def unsettled(self) -> bool:
        return self.excuse is not None and self.excuse.provisional


class Judged(NamedTuple):
    seen: Observation
    judgement: Judgement

    @property
    def is_error(self) -> bool:
        return self.judgement.severity == "error"
