"""The largest holders in a job's capture, for one who wants to know what fills the memory."""

from collections.abc import Iterable, Iterator, Sequence

from letgo._model.facts import InFlight
from letgo._model.observation import Observation
from letgo._model.units import KIB

_MIN_LISTED_BYTES = 64 * KIB


def other_holders(holders: Iterable[Observation], reported: Sequence[Observation]) -> Iterator[Observation]:
    """Those whose bytes are not reported already."""
    for holder in holders:
        if holder.bytes_held >= _MIN_LISTED_BYTES and not any(_repeats(holder, seen) for seen in reported):
            # In the middle of a line, the operands on Python's stack have no holder to be seen.
            yield holder.with_facts(InFlight()) if holder.holder == "unknown" else holder


def _repeats(holder: Observation, seen: Observation) -> bool:
    """Whether both start at one variable and are about as large."""
    starts = [[reference.name for reference in each.suspect.path[:1]] for each in (holder, seen)]
    return starts[0] == starts[1] and abs(seen.bytes_held - holder.bytes_held) * 4 <= holder.bytes_held
