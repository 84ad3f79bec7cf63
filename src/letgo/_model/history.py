"""What a caching allocator recorded: its segments at one moment, and the allocations that led there."""

from array import array
from collections.abc import MutableSequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

BEFORE = -1  # the birth of a block that is older than the first recorded event
NO_STACK = 0  # the index of the empty stack
DEFAULT_STREAM = 0
GRAIN = 512  # PyTorch rounds every request up to this

State = Literal["used", "pending", "free"]  # a pending block is freed, and waits for another stream


class Frame(NamedTuple):
    file: str
    line: int
    function: str


Stack = tuple[Frame, ...]  # Python frames only, innermost first


class Block(NamedTuple):
    address: int
    size: int
    requested: int
    state: State
    stack: int


class Segment(NamedTuple):
    address: int
    size: int
    blocks: tuple[Block, ...]
    pool: str = ""  # set for a private pool: a CUDA graph's or a MemPool's
    expandable: bool = False
    stack: int = NO_STACK
    stream: int = DEFAULT_STREAM
    by_graph: bool = False  # a graph made the pool. A MemPool and a pool that graphs share have ids of one kind

    @property
    def may_be_captured(self) -> bool:
        return bool(self.pool) and may_be_captured(self.by_graph, self.stream)

    @property
    def stacks(self) -> set[int]:
        return {self.stack, *(block.stack for block in self.blocks)} - {NO_STACK}


def may_be_captured(by_graph: bool, stream: int) -> bool:
    """Whether a private pool's segment can be a CUDA graph's. No graph is captured on the default stream."""
    return by_graph or stream != DEFAULT_STREAM


class Failure(NamedTuple):
    """A request that ran out of memory."""

    event: int
    requested: int
    device_free: int | None
    reserved: int
    pending: int
    stack: int


def _column() -> MutableSequence[int]:
    return array("q")


@dataclass(frozen=True)
class Lifetimes:
    """Every allocation, oldest first. They are columns, since there may be millions; moments are event numbers."""

    born: MutableSequence[int] = field(default_factory=_column)
    died: MutableSequence[int] = field(default_factory=_column)  # `History.events` + 1 for a block still in use
    size: MutableSequence[int] = field(default_factory=_column)
    stack: MutableSequence[int] = field(default_factory=_column)
    freed_by: MutableSequence[int] = field(default_factory=_column)  # a stack
    time: MutableSequence[int] = field(default_factory=_column)  # of birth, in microseconds; 0 where unknown


@dataclass(frozen=True)
class History:
    """One device."""

    device: str
    stacks: tuple[Stack, ...]
    segments: tuple[Segment, ...]
    lifetimes: Lifetimes
    events: int
    failures: tuple[Failure, ...] = ()
    optimizer_steps: tuple[int, ...] = ()  # the events at which PyTorch's annotations say that one began
    unrecorded_frees: int = 0
    releases: frozenset[int] = frozenset()  # the stacks that gave segments back to the driver

    def alive(self, moment: int) -> list[int]:
        """The allocations in use just after an event. `events` is the moment of the snapshot."""
        born = self.lifetimes.born
        return [index for index, died in enumerate(self.lifetimes.died) if died > moment and born[index] <= moment]

    def bytes_of(self, allocations: list[int]) -> int:
        return sum(map(self.lifetimes.size.__getitem__, allocations))


@dataclass(frozen=True)
class Snapshot:
    histories: tuple[History, ...]

    @property
    def time(self) -> int:
        """Of the last allocation, in microseconds since the epoch; 0 where it is unknown."""
        return max((time for history in self.histories for time in history.lifetimes.time[-1:]), default=0)
