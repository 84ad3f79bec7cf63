"""What the CUDA ledger knew of one process at one moment: its allocations by stack, and the driver's totals."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Literal, NamedTuple

State = Literal["idle", "recording", "no_driver", "no_cupti", "aside", "forked"]
Memory = Literal["plain", "managed", "pooled", "physical", "pinned"]
Fate = Literal["standing", "freed", "reclaimed"]  # reclaimed: by the end of its context

NATIVE = "native"  # the allocator that the ledger's counters name

_DRIVER = re.compile(r"_ledger\.|libcupti|libcuda\.|libcudart")
_POOLS = {"cupy": re.compile(r".*/cupy/cuda/(pinned_)?memory\."), "jax": re.compile(r".*/xla_(cuda_plugin|extension)")}


class Frame(NamedTuple):
    """A Python frame has a file, a qualified name and no module. Code compiled at run time has neither."""

    module: str = ""
    offset: int = 0  # of the return address
    function: str = ""
    file: str = ""
    line: int = 0

    @property
    def is_python(self) -> bool:
        return bool(self.file) and not self.module

    @property
    def in_driver(self) -> bool:
        return bool(_DRIVER.match(os.path.basename(self.module)))


class Moment(NamedTuple):
    time: int = 0  # microseconds since the ledger was loaded
    launches: int = 0  # kernels and graphs so far


class Firsts(NamedTuple):
    """How many different ones the launches have had. A shape is a kernel with its grid and block."""

    kernels: int = 0
    shapes: int = 0
    streams: int = 0


class Period(NamedTuple):
    """A site's periods each hold the same number of its allocations and frees."""

    time: int  # of its end
    low: int
    high: int


@dataclass(frozen=True)
class Pile:
    """A site's bytes, from when they began to rise until half were gone."""

    fate: Fate
    size: int  # at the top, as is count
    count: int
    allocations: int
    began: Moment
    topped: Moment
    ended: Moment


@dataclass(frozen=True)
class Site:
    """All allocations of one kind, on one device, from one stack."""

    device: int  # -1 is the host
    kind: Memory
    frames: tuple[Frame, ...] = ()  # innermost first
    size: int = 0  # live now, as is count
    count: int = 0
    read_size: int = 0  # live at the device's reading, as is read_count
    read_count: int = 0
    allocations: int = 0
    pool: int = 0  # the driver's pool, if it is pooled
    torch: bool = False  # made by torch's device allocator; it has no frames
    failures: int = 0
    failed_size: int = 0
    failed_last: bool = False  # no request on the device has succeeded since
    piles: tuple[Pile, ...] = ()  # the tallest that has ended, and the one that stands; only in files
    history: tuple[Period, ...] = ()  # only in files
    number: int = 0  # the same in every capture of a process; it and the next two are only in captures
    covered: int = 0  # of size, what lies under the capture's buffers, and so is counted with them
    released: int = 0  # of the rest, by the collection that followed the capture

    @property
    def callers(self) -> tuple[Frame, ...]:
        return tuple(dropwhile(lambda frame: frame.in_driver, self.frames))

    @property
    def allocator(self) -> str:
        """The framework whose pool this memory went into, or ""."""
        modules = [frame.module for frame in self.callers]
        if self.torch or (self.kind == "pinned" and modules and "/libtorch_cuda" in modules[0]):
            return "torch"
        if any(map(_POOLS["cupy"].match, modules)):
            return "cupy"
        return "jax" if modules and _POOLS["jax"].match(modules[0]) else ""


@dataclass(frozen=True)
class Reading:
    """What the driver said of a device: now, or in a file near the peak. 0 is "unknown"."""

    device: int
    total: int = 0
    used: int = 0  # by all processes
    process: int = 0
    context: int = 0  # what the process used outside allocations, once its first kernel had run
    graphs: int = 0  # reserved for allocations inside CUDA graphs
    rounding: int = 0  # the unused part of the pages under plain allocations
    pools: Mapping[int, int] = field(default_factory=dict)  # reserved bytes
    released: int = 0  # of process, by the collection that followed the capture


@dataclass(frozen=True)
class Ledger:
    state: State
    sites: tuple[Site, ...] = ()
    readings: tuple[Reading, ...] = ()
    reason: str = ""  # why it is not recording
    late: bool = False  # CUDA was in use before it started
    dropped: int = 0  # allocations that found the tables full
    now: Moment = field(default_factory=Moment)
    firsts: Firsts = field(default_factory=Firsts)
    status: int = -1  # the program's exit status; -1 while it runs, or if it was killed
    program: str = ""
    host: str = ""
    pid: int = 0
    rank: int = 0
    builds: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # each module's size and time of change
    collected: bool = False  # what a collection released is filled in


def device_name(device: int) -> str:
    return "cpu" if device < 0 else f"cuda:{device}"
