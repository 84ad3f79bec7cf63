"""Evidence that a report can draw, beside its findings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Band:
    label: str  # an allocating line or a holder
    values: tuple[int, ...]  # bytes, one for each position of the timeline


@dataclass(frozen=True)
class Timeline:
    """Memory over time. The series stack."""

    device: str
    unit: str  # of the positions: "call", "step", "event" or "second"
    positions: tuple[float, ...]
    series: tuple[Band, ...]
    rank: int = 0


@dataclass(frozen=True)
class Span:
    """Neighbouring blocks of a segment that share a state and a label."""

    size: int
    used: bool
    label: str = ""


@dataclass(frozen=True)
class SegmentMap:
    device: str
    size: int
    spans: tuple[Span, ...]
    pool: str = ""  # set for a private pool
    rank: int = 0


@dataclass(frozen=True)
class Share:
    label: str
    size: int
    count: int = 1


@dataclass(frozen=True)
class Breakdown:
    """A titled list of sizes, largest first: what made up the peak, or who held memory at an OOM."""

    title: str
    device: str
    shares: tuple[Share, ...]
    rank: int = 0
    of_holders: bool = False  # the shares are the largest holders at one moment


@dataclass(frozen=True)
class RankTotal:
    rank: int
    device: str
    allocated: int
    reserved: int


@dataclass(frozen=True)
class Exhibits:
    timelines: tuple[Timeline, ...] = ()
    segments: tuple[SegmentMap, ...] = ()
    breakdowns: tuple[Breakdown, ...] = ()
    ranks: tuple[RankTotal, ...] = ()
