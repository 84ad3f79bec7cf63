"""The reasons for which a run with no error still cannot pass."""

from dataclasses import dataclass
from typing import Literal

from letgo._model.job_state import Gap
from letgo._model.report import Process


@dataclass(frozen=True)
class BadStatus:
    """The command did not end well."""

    status: int  # negative for a signal
    steps: int | None  # the most that any process is known to have taken; None where none was watched
    error: str  # the type of the exception that ended it, if that is known


@dataclass(frozen=True)
class NoStatus:
    """Nothing says how the command ended."""


@dataclass(frozen=True)
class Unclosed:
    """A process left no closing record."""

    process: Process
    steps: int  # at its last record
    room: int | None = None  # on the host then, if that was running out


@dataclass(frozen=True)
class Crashed:
    """A process other than the command ended in an exception."""

    process: Process
    error: str


@dataclass(frozen=True)
class Missed:
    process: Process
    gap: Gap


@dataclass(frozen=True)
class Climb:
    """Memory that piled up in a process's last steps, faster than its captures account for."""

    device: str
    bytes_kept: int
    steps: int


@dataclass(frozen=True)
class TooFewReadings:
    """Memory rose, and there are fewer than two intervals to compare."""

    unit: str  # of the calls; "" where they were not counted


@dataclass(frozen=True)
class BudgetSpent:
    """Memory was rising when a check had to stop."""

    unit: str


@dataclass(frozen=True)
class TooFewSteps:
    """Memory was rising when the job ended."""

    began_late: bool = False  # the job was long enough, but the rise began near its end


@dataclass(frozen=True)
class Glimpse:
    """letgo was attached too briefly to see growth."""

    captures: int  # taken by time; 0 if it was not asked to stay


@dataclass(frozen=True)
class StillRising:
    """letgo left while a holder grew that may yet be emptied or used up."""


@dataclass(frozen=True)
class TooLittleHistory:
    """Snapshots cannot show whether anything grows."""

    lacks: Literal["blocks", "events", "steps", "snapshots"]
    events: int = 0


Doubt = (
    TooLittleHistory
    | BadStatus
    | NoStatus
    | Unclosed
    | Crashed
    | Missed
    | Climb
    | TooFewReadings
    | BudgetSpent
    | TooFewSteps
    | Glimpse
    | StillRising
)
