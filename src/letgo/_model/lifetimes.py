"""A record of each buffer's birth, uses and death. Its clock counts births, since only a birth can make a peak."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from letgo._model.graph import Graph
from letgo._model.report import Limit, Process

ALIVE = (1 << 64) - 1  # the death of a buffer that outlived the record
ROOT = 0  # the site of an empty stack

# Buffer.flags, as in native/lifetimes/lifetimes.h.
SAVED = 1  # by autograd, for a backward pass
READ_BY_BACKWARD = 2
SHARED = 4  # with NumPy, DLPack or an extension, whose reads are not seen
BORN_IN_BACKWARD = 8
ADOPTED = 16  # older than the record
IN_CUDA_GRAPH = 32  # each replay reads it unseen

# Site.flags.
SAVES = 1  # autograd saved a tensor here
WALKED = 2  # a backward pass has run an autograd node that was made here
OPERATOR = 4  # an operator or an autograd node, and no frame

Ending = Literal["exit", "early", "oom"]  # after any but "exit", what is still alive may have been needed


class Buffer(NamedTuple):
    """It is there from the moment `born` until just before `died`, and needed until just before `used`."""

    born: int
    used: int
    died: int
    size: int
    device: str
    address: int = 0
    flags: int = 0
    step: int = 0  # steps finished at its birth
    uses: int = 0  # the number of steps in which it was used
    born_at: int = ROOT
    used_at: int = ROOT
    died_at: int = ROOT
    saved_at: int = ROOT
    exposed_at: int = ROOT  # where the program first took its address
    ordinal: int = 0  # among the births of one call of an operator

    @property
    def origin(self) -> tuple[int, int]:
        """A loop makes the same buffers again, and those with one origin stand for one another."""
        return self.born_at, self.ordinal


class Gap(NamedTuple):
    """A stretch between two uses."""

    buffer: int  # its birth
    start: int
    end: int
    start_at: int
    end_at: int
    steps: int


class Site(NamedTuple):
    """A frame at one instruction, or the operator that it called. Sites form a tree, and parents come first."""

    parent: int
    file: str
    function: str
    line: int = 0
    columns: tuple[int, int, int] = (0, 0, 0)  # of the expression: its column, last line and end column
    flags: int = 0
    module: int = 0  # the address of the nn.Module that the frame calls


class Refusal(NamedTuple):
    """The last request that ran out of memory."""

    clock: int
    size: int
    level: int
    site: int
    requests: int  # how many were refused in all
    device: str
    free: int = 0  # what the device still had, where that is known


@dataclass(frozen=True)
class Sighting:
    """The heap at one moment, and the buffers that were alive then."""

    clock: int
    graph: Graph
    buffers: tuple[Buffer, ...]
    unwound: bool = False  # an exception has just ended the frames that were running


@dataclass(frozen=True)
class Recording:
    """Buffers and gaps are complete within the windows. The rest of a long run repeated those, no higher."""

    buffers: tuple[Buffer, ...] = ()
    gaps: tuple[Gap, ...] = ()
    sites: tuple[Site, ...] = (Site(ROOT, "", "", flags=OPERATOR),)
    windows: tuple[tuple[int, int], ...] = ((0, ALIVE),)
    floors: Mapping[str, int] = field(default_factory=dict)  # the highest level that no window stands for
    capacities: Mapping[str, int] = field(default_factory=dict)  # what each GPU could give torch's allocator
    sightings: tuple[Sighting, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)  # by file
    script: str = ""  # the file whose globals no other code reads
    steps: int = 0
    clock: int = 0  # at the end
    refusal: Refusal | None = None
    ending: Ending = "exit"
    process: Process = field(default_factory=Process)
    limits: tuple[Limit, ...] = ()
