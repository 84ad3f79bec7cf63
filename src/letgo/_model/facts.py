"""The facts that observers attach to an observation. The judge weighs some, and the report words some."""

from dataclasses import dataclass
from typing import Literal

from letgo._model.excess import Changes, Excess
from letgo._model.exhibits import Share
from letgo._model.graph import Node
from letgo._model.history import Frame
from letgo._model.host import KernelKill
from letgo._model.ledger import Pile
from letgo._model.observation import Cut, Fact, LevelsOff, Observation
from letgo._model.report import Finding
from letgo._model.series import Trend
from letgo._model.shortage import Shortage

# What is held, and how.


@dataclass(frozen=True)
class Buffers(Fact):
    libraries: frozenset[str]  # that own the bytes: "torch", "numpy", "bytes", "autograd"


NODES = Buffers(frozenset({"autograd"}))  # the bytes are those of a graph itself, and not of what it saved


@dataclass(frozen=True)
class PlainObjects(Fact):
    """Most of the bytes are ordinary Python objects, and not buffers."""


@dataclass(frozen=True)
class ThroughNative(Fact):
    """The path runs through an autograd graph or other C++, which may hold more than letgo sees."""


@dataclass(frozen=True)
class HeldOtherwise(Fact):
    """The cut frees less than half of it."""


@dataclass(frozen=True)
class SavedForBackward(Fact):
    """An autograd graph saved these tensors."""


@dataclass(frozen=True)
class AwaitsBackward(Fact):
    """The graph still has what it saved, so a backward pass may yet need it."""


@dataclass(frozen=True)
class InFlight(Fact):
    """It has no visible holder, in a capture that was taken in the middle of a line."""


@dataclass(frozen=True)
class KeptByShell(Fact):
    """An interactive shell keeps it for its user. The cut's pattern says how."""


@dataclass(frozen=True)
class CellResults(Fact):
    """A notebook has it among the results of its cells."""

    results: tuple[str, ...]  # "_3"
    variables: tuple[str, ...]  # the user's own names for the same objects


@dataclass(frozen=True)
class KnownLeak(Fact):
    package: str
    versions: str
    remedy: str
    on_import: bool = False  # a library's first import leaves it


# How it changes.


@dataclass(frozen=True)
class Bounded(LevelsOff):
    capacity_ratio: float  # how many times its present contents the container will hold


@dataclass(frozen=True)
class Trimmed(LevelsOff):
    """The program keeps the container within a limit, whose value could not be read."""


@dataclass(frozen=True)
class Renewed(Fact):
    """Little of what it held at the capture before is left."""

    name: str  # the first variable or attribute on the path that has a new value


@dataclass(frozen=True)
class Lengthens(Fact):
    """A tensor is replaced by one that is longer in an inner dimension."""


@dataclass(frozen=True)
class Replaced(LevelsOff):
    """Each value is larger than the last, and is not made from it: a longer batch, or the next trial's model."""


@dataclass(frozen=True)
class ModelState(LevelsOff):
    """Parameters, their gradients or their optimizer state, of which a model has one set."""


@dataclass(frozen=True)
class MostlyOutOfView(Fact):
    """The kept arrays are small views, which cover little of their buffers."""


@dataclass(frozen=True)
class ChangedHands(Fact):
    """The holder gains buffers that others let go of, and the total does not rise."""


@dataclass(frozen=True)
class ObjectsGained(Fact):
    """In the last interval."""

    finalizers: int = 0  # objects that may free native memory as they die
    handles: int = 0  # extension objects that show no finalizer
    arrays: int = 0
    entries: int = 0  # of the container at the cut


# Memory that no buffer on the heap accounts for.


@dataclass(frozen=True)
class Unattributed(Fact):
    allocator: str  # whose total shows it


@dataclass(frozen=True)
class ResidentRise(Fact):
    """The host's resident size rises, and neither arrays nor Python objects account for that."""

    line: str  # of the account, that gains the most
    rate: int
    own_rates: tuple[float, ...] = ()  # of the holder that it is given to, without it


@dataclass(frozen=True)
class InChildren(Fact):
    """The bytes are those of processes that letgo does not run in."""

    name: str  # of the executable
    pids: tuple[int, ...]


@dataclass(frozen=True)
class InServer(Fact):
    """It grew while the process answered requests, which has no end after which it could be used up."""


@dataclass(frozen=True)
class InLoaderWorker(Fact):
    """It was seen in one of a DataLoader's workers, whose steps are its batches."""

    workers: int


@dataclass(frozen=True)
class CopiedOnWrite(Fact):
    """The bytes are a forked process's copies of its parent's pages."""

    whole: int  # the holder's size, which the copies will reach


@dataclass(frozen=True)
class NativeOrigin(Fact):
    name: str  # of the allocating function and its library
    chain: tuple[str, ...]  # the named native calls, innermost first


@dataclass(frozen=True)
class NativeBlocks(Fact):
    """Of a program that only the ledger watched."""

    count: int
    pile: Pile | None = None  # the tallest, if they piled up


@dataclass(frozen=True)
class NativeShare(Fact):
    """Native memory that the observed objects own."""

    device: str
    size: int
    trend: Trend
    origin: str = ""  # the allocating function, where the ledger has it
    certain: bool = False  # it was seen to go when they did


@dataclass(frozen=True)
class AlsoHolds(Fact):
    """A lesser amount, on another device."""

    device: str
    size: int
    trend: Trend


@dataclass(frozen=True)
class ArrayOverhead(Fact):
    trend: Trend  # of the host memory that the arrays take apart from their data


@dataclass(frozen=True)
class LibraryCache(LevelsOff):
    description: str  # from the catalogue


@dataclass(frozen=True)
class GpuWarmUp(LevelsOff):
    novelty: Literal["streams", "shapes", "kernels"]  # what the GPU met for the first time as it rose


# From a snapshot.

Purpose = Literal["", "levels_off", "replaces", "finished", "generating", "outer_loop", "graphs", "sweep"]


@dataclass(frozen=True)
class KeptBlocks(Fact):
    """Blocks that outlive the step which allocated them."""

    count: int
    older: int  # of those, from before the history
    steps: int
    lines: int  # that allocated them
    like_graph: bool  # each step leaves many from inside a model
    scalars: bool  # each is of the allocator's least size
    swelling: bool  # one tensor is replaced by a larger one
    at_failure: bool  # they were counted when a request failed


@dataclass(frozen=True)
class FreedInBursts(Fact):
    count: int = 1
    lines: frozenset[Frame | None] = frozenset()  # that freed them


@dataclass(frozen=True)
class Expected(LevelsOff):
    """The history shows what the blocks are kept for."""

    purpose: Purpose


@dataclass(frozen=True)
class BlockCounts(Fact):
    counts: tuple[int, ...]  # of one line's blocks, in each snapshot
    gain: int  # bytes, from the first to the last


@dataclass(frozen=True)
class PinnedSegments(Fact):
    sizes: tuple[int, ...]  # of those that have most of the free bytes
    blocks: int  # in use in those
    used: int
    largest_gap: int
    reserved: int  # on the device


@dataclass(frozen=True)
class GraphPools(Fact):
    count: int
    free: int


@dataclass(frozen=True)
class Reserve(Fact):
    """Where the allocator's unused bytes were, at a failed request."""

    pending: int  # freed, and waiting for another stream
    free_in_graph_pools: int
    free_in_pools: int
    expandable: bool


# From `why`.


@dataclass(frozen=True)
class Target(Fact):
    node: Node  # the object that was asked about
    aliases: tuple[Cut, ...] = ()  # other holders of its buffer


@dataclass(frozen=True)
class KeptByPython(Fact):
    role: Literal["module", "globals", "frame"]  # what the target is
    root: Node


# From the history of a job.


@dataclass(frozen=True)
class EmptiedBefore(Fact):
    size: int  # the most that it had reached


@dataclass(frozen=True)
class GrewBefore(Fact):
    """It was already growing at the capture before."""


@dataclass(frozen=True)
class Sampled(Fact):
    """The captures fell at arbitrary moments, and not between steps."""

    low_water_rise: int = 0  # of the allocator's total, over the series


@dataclass(frozen=True)
class UnderConstruction(Fact):
    """No variable leads to it yet, as to the list that `list(loader)` fills; or it had no holder, and went again."""


@dataclass(frozen=True)
class Gathered(Fact):
    """One capture shows a container with many buffers. None shows it grow."""


@dataclass(frozen=True)
class BetweenSteps(Fact):
    step: int  # after which it piled up
    resumed: bool  # more steps followed
    on_working_device: bool  # on a GPU, or on the host in a job that has none


@dataclass(frozen=True)
class Earlier(Fact):
    """Later captures may show that it has stopped or gone."""


@dataclass(frozen=True)
class Stairs(Fact):
    """It rises once for each trial, fold or epoch."""

    gain: int  # bytes each time
    steps: int  # between two rises
    by_trial: bool  # each has an optimizer of its own


@dataclass(frozen=True)
class Forecast(Fact):
    step: int
    steps_left: int  # until the device is full


@dataclass(frozen=True)
class FailedRequest(Fact):
    """The observation is of a request for memory that failed."""

    shortage: Shortage
    handled: bool = False  # the program went on, and no leak or garbage was to blame
    later_steps: int = 0
    number: int = 1  # of this failure
    count: int = 1  # of all failures
    blamed: tuple[Observation, ...] = ()  # the leaks or the garbage that caused it, largest first
    excesses: tuple[Excess, ...] = ()
    changes: Changes | None = None
    has_source: bool = True  # the program's could be read, as it was when it ran
    can_replay: bool = False  # the program is one that `letgo peak` can record


@dataclass(frozen=True)
class KilledByKernel(Fact):
    """The observation is of a kill by the kernel's OOM killer. The figures are from the last capture before it."""

    kill: KernelKill
    size: int  # of the process and its children; 0 if it was never captured
    rising: tuple[Finding, ...]  # the findings of growth and garbage on the host, errors first
    largest: Share | None  # of the holders


@dataclass(frozen=True)
class FilledDevice(Fact):
    """It is to blame for a failed request."""


# From a test suite.


@dataclass(frozen=True)
class LeftByTests(Fact):
    count: int
    most: int  # bytes, that one of them left


# From comparison with other observations.


@dataclass(frozen=True)
class OverControl(Fact):
    rate: int  # the control's, which has been taken off


@dataclass(frozen=True)
class DeviceRate(Fact):
    rate: int  # of all that grows on its device


@dataclass(frozen=True)
class SameLine(Fact):
    other: Observation  # whose bytes have been added, since one line makes both


@dataclass(frozen=True)
class HeavyRank(Fact):
    usual: int  # bytes allocated on the median rank
