"""A finding on its way to the report."""

from dataclasses import dataclass, replace

from letgo._model.report import Finding
from letgo._model.suspect import Suspect
from letgo._model.units import format_bytes


@dataclass(frozen=True)
class Rules:
    """What the verdict depends on, besides the captures."""

    unit: str = "call"
    strict: bool = False  # `retained` is an error
    lenient_cycles: bool = False  # a one-off cycle is a note, as when the collector is on
    too_short: bool = False  # the run was cut off before a periodic pattern could show its period
    complete: bool = False  # the captures are all that was asked about, so what stays is retained, not undecided
    slight: int = 4096  # bytes per call up to which kept results, such as each step's loss, are a record and not a leak
    floor: int = 0  # bytes per call below which growth is a note

    def is_error(self, rate: int, garbage: bool = False) -> bool:
        """For bytes that pile up at each call. Garbage cannot be part of a pattern, so a short run settles it."""
        return (garbage or not self.too_short) and rate >= self.floor


@dataclass(frozen=True)
class Lead:
    finding: Finding  # its summary is what follows the amount: "in a cycle that..."
    suspect: Suspect
    unsettled: bool = False  # more calls could change the verdict
    finalizers: int = 0  # how many objects that may own native memory it gains in the last interval
    handles: int = 0
    arrays: int = 0  # how many tensors or arrays it gains in the last interval
    through_native: bool = False  # its path runs through C++, which may hold more than letgo sees
    gains: tuple[int, ...] = ()  # of growth: the bytes gained in each interval that was judged
    room: int = 0  # for a bounded container: how many times its present contents it will hold, in thousandths

    def with_finding(self, **changes: object) -> "Lead":
        return replace(self, finding=replace(self.finding, **changes))  # type: ignore[arg-type]


def headline(finding: Finding) -> Finding:
    """Put the amount before the summary."""
    if finding.bytes_per_call:
        amount = f"{format_bytes(finding.bytes_per_call)} per {finding.unit}"
    else:
        amount = format_bytes(finding.bytes_held)
    return replace(finding, summary=f"{amount} on {finding.device}, {finding.summary}")
