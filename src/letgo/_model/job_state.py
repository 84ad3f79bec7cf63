"""What `run` knows of a process besides its heap. Each capture has this state as it stood then."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from letgo._model.host import KernelKill
from letgo._model.report import Culprit

# Why a capture was taken. Those of the first two kinds are compared with each other.
AT_STEP, BY_TIME = "step", "time"
AT_STAIR = "stair"  # in a new trial, or after memory has jumped
ON_REQUEST, AT_OOM, AT_SIGTERM, AT_EXIT = "request", "oom", "sigterm", "exit"
AT_LOW_ROOM = "low"  # the host is filling up
AT_DETACH = "detach"  # as `attach` leaves
CLOSING = (AT_EXIT, AT_SIGTERM, AT_DETACH)  # a process that leaves one of these was watched to the end
AT_START, AT_GAP = "start", "gap"  # these have no heap
OUTCOME = "outcome"  # of the whole command; it has no heap
BATCH = "batch"  # what a step is called in a DataLoader's worker

# A helper is `python -c` under the command: that is how libraries start their workers and try out features.
Role = Literal["command", "child", "helper", "unsupervised"]
GapCause = Literal[
    "capture_failed", "capture_too_large", "letgo_fault", "worker_failed", "steps_unseen", "step_not_called"
]


@dataclass(frozen=True)
class Gap:
    """The first time that letgo missed something for this cause."""

    cause: GapCause
    step: int = 0  # steps finished
    detail: str = ""  # the capture's size, the fault's place, the worker's pid, torch's version or the function
    status: int = 0  # the worker's; negative for a signal

    @property
    def hides_steps(self) -> bool:
        return self.cause in ("steps_unseen", "step_not_called")


@dataclass(frozen=True)
class Call:
    """A frame at the moment of a failed request."""

    file: str
    line: int
    function: str
    address: int  # of the frame object
    end: tuple[int, int] = (0, 0)  # the line and column at which the running expression ends


@dataclass(frozen=True)
class OomEvent:
    """A request for memory that failed."""

    device: str
    requested: int  # 0 where the error does not say
    allocated: int
    reserved: int
    free: int | None = None  # on the device
    total: int | None = None
    cap: int | None = None  # a limit on this process
    stack: tuple[Culprit, ...] = ()
    step: int = 0  # steps finished
    count: int = 1  # so far
    calls: tuple[Call, ...] = ()  # all that were under way, innermost first
    unwound: int = 0  # about this much was freed between the request and the capture, with Python's stack


@dataclass(frozen=True)
class LoaderWorker:
    parent: int  # the pid of the process that it loads for
    count: int  # of that loader's workers
    dataset: str  # the name of its class


@dataclass(frozen=True)
class JobState:
    job: str = ""  # tells one run of a command from the next
    key: str = ""  # tells this process from all others; process ids repeat
    began: float = 0.0  # when this process did, in seconds since the epoch; 0 where it is unknown
    steps: int = 0
    beat: int = 0  # steps, or ticks of the clock in a capture that was taken by time
    collector_on: bool = True
    levels: Mapping[str, int] = field(default_factory=dict)  # by device, the counter
    lows: Mapping[str, int] = field(default_factory=dict)  # by device, the counter's recent low-water mark
    rising: bool = False  # a counter rose at each of the last readings
    room: Mapping[str, int] = field(default_factory=dict)  # by device, the bytes that a leak has left to fill
    swept: Mapping[str, int] = field(default_factory=dict)  # by device, what all collections so far have freed
    suspects: tuple[str, ...] = ()  # the fingerprints that were growing at the capture before
    ceilings: Mapping[str, int] = field(default_factory=dict)  # by fingerprint, the size at which it stopped before
    oom_event: OomEvent | None = field(default=None, metadata={"stored": "refusal"})  # the latest
    fatal: bool = False  # the OOM's exception ended the program
    status: int | None = None  # of an outcome; negative for a signal
    role: Role = "unsupervised"
    gaps: tuple[Gap, ...] = ()
    error: str = ""  # the type of the exception that ended the process
    readings: Mapping[str, tuple[tuple[int, int], ...]] = field(default_factory=dict)  # by device: step, counter
    peaks: Mapping[str, int] = field(default_factory=dict)  # by device, the highest reading before those
    cut_short: bool = False  # memory is rising, and the captures that this prompted are not all taken
    trials: int = 0  # how many optimizers have counted as the job's
    stairs: tuple[float, ...] = ()  # the times of one capture from each of the last trials or jumps
    pile: tuple[float, ...] = ()  # the times of the captures that showed a leak where no steps came
    loader: LoaderWorker | None = None  # in a DataLoader's worker, whose steps are its batches
    kill: KernelKill | None = None  # of an outcome
    serving: bool = False  # the main thread is in a server's loop
