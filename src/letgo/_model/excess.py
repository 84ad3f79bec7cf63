"""What a job held without need when a request failed, and what it held that it had not before."""

from dataclasses import dataclass
from typing import Literal

from letgo._model.observation import Observation
from letgo._model.report import Culprit

# dead: no later statement reads it. replaced: it is assigned before anything can.
# handled: the traceback of the exception that is being handled. kept_error: that of one in a variable.
Staleness = Literal["", "dead", "replaced", "handled", "kept_error"]


@dataclass(frozen=True)
class Excess:
    cause: Literal["held_past_use", "needless_graph"]
    size: int
    culprits: tuple[Culprit, ...]
    names: tuple[str, ...] = ()  # of the variables that hold it; the first is that of the first culprit
    why: Staleness = ""
    holder: Observation | None = None


@dataclass(frozen=True)
class Gain:
    """A holder that has more at the failed request than in the last capture between steps."""

    holder: Observation
    size: int


@dataclass(frozen=True)
class LargerInput:
    name: str
    before: str  # dtype and shape
    now: str


@dataclass(frozen=True)
class Changes:
    step: int  # of the capture that they are counted from
    gains: tuple[Gain, ...] = ()
    inputs: tuple[LargerInput, ...] = ()
    new_optimizer_state: int = 0  # bytes that the first step's passes ran without
