"""One moment of one process, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from letgo._model.graph import Graph
from letgo._model.history import Stack
from letgo._model.host import HostMemory
from letgo._model.job_state import JobState
from letgo._model.ledger import Ledger
from letgo._model.report import Culprit, Limit, Process, Report
from letgo._model.use import Use


@dataclass(frozen=True)
class AllocatorTotals:
    """What an allocator says in total."""

    allocator: str  # "malloc", "torch", "cupy", "jax", "native"
    device: str
    allocated: int
    reserved: int
    requested: int  # allocated, without the allocator's rounding
    released: int | None = None  # of requested, by the collection that followed the capture


@dataclass(frozen=True)
class Origin:
    """The buffers that one line allocated, as their allocator recorded it."""

    device: str
    addresses: tuple[int, ...]
    stack: Stack


@dataclass(frozen=True, repr=False)
class Capture:
    """What holds this process's buffers. Its fields are private."""

    graph: Graph
    process: Process = field(default_factory=Process)
    counters: tuple[AllocatorTotals, ...] = ()
    time: float = 0.0  # seconds since the epoch
    step: int | None = None  # calls or steps finished
    reason: str = "manual"  # why it was taken; "baseline" comes before the first call, and "first" just after it
    collected: bool = False  # a full collection ran between the previous capture and this one
    garbage_bytes: int = 0  # host memory of the Python objects that wait for the collector
    culprits: Mapping[str, tuple[Culprit, ...]] = field(default_factory=dict)  # by fingerprint, found while live
    uses: Mapping[str, Use] = field(default_factory=dict)  # the same, of holders that grow
    limits: tuple[Limit, ...] = ()
    origins: tuple[Origin, ...] = ()
    ledger: Ledger | None = None  # None where CUDA is not in use
    graph_pools: Mapping[str, int] = field(default_factory=dict)  # by device, unused bytes that CUDA graphs keep
    host: HostMemory | None = None  # None where the system does not say
    job_state: JobState | None = field(default=None, metadata={"stored": "logbook"})  # where `run` or `exec` took it
    # Of bulks' objects, by address. They are never stored.
    samples: Mapping[int, tuple[int, ...]] = field(default_factory=dict, compare=False)
    conclusion: Report | None = None  # on this capture and those before it, so that merging ranks needs no analysis

    def __repr__(self) -> str:
        return f"<letgo.Capture of process {self.process.pid}: {len(self.graph.nodes)} objects>"
