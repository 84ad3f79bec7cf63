"""Whether a job was watched whole. A pass needs that to be on record; whatever is not is a doubt, with its cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from letgo._model.capture import Capture
from letgo._model.logbook import CLOSING, Gap, Logbook
from letgo._model.report import Process
from letgo._model.units import MIB

_ONE_OFF_RISES = 2  # a last evaluation and a last save may each keep memory for good
_CLIMB_BYTES = 8 * MIB  # in the other rises; the host's counter creeps by less in a healthy job's last steps
_RECENT_SHARE = 1 / 8  # of a climb, in the later half of the readings; with less it has levelled off
_RATE_MARGIN = 1.5  # over the rate that the captures judged, as for an even rise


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


Doubt = BadStatus | NoStatus | Unclosed | Crashed | Missed | Climb


def doubts_about_run(lasts: Sequence[Capture], status: int | None) -> Iterator[Doubt]:
    """`lasts` has the last capture of each process under one command."""
    logs = [(last, last.logbook) for last in lasts if last.logbook]
    steps = max((log.steps for _, log in logs), default=None)
    if status:
        yield BadStatus(status, steps, next((log.error for _, log in logs if log.role == "command"), ""))
    elif status is None and any(log.role != "unsupervised" for _, log in logs):
        yield NoStatus()
    for last, log in logs:
        # Steps may be one process's task, and then it does not matter that the others could see none.
        yield from (Missed(last.process, gap) for gap in log.gaps if not (steps and gap.hides_steps))
        if status and log.role == "command":
            continue  # the status says more
        if last.reason not in CLOSING and _must_close(log, job_has_steps=bool(steps)):
            yield Unclosed(last.process, log.steps)
        elif log.error and (log.steps or log.role != "helper"):
            yield Crashed(last.process, log.error)


def _must_close(log: Logbook, job_has_steps: bool) -> bool:
    """Libraries end their idle helpers without notice."""
    return log.role == "command" or bool(log.steps) or not (job_has_steps or log.role == "helper")


def late_climbs(log: Logbook, series: Sequence[Logbook] = ()) -> Iterator[Climb]:
    """`series` has the logbooks of the captures that were judged. What rose through all of them has had its verdict."""
    for device, readings in log.readings.items():
        rises = _lasting_rises([level for _, level in readings], log.peaks.get(device, 0))
        steps = readings[-1][0] - readings[0][0] if readings else 0
        repeated = sum(sorted(rises)[:-_ONE_OFF_RISES]) - _RATE_MARGIN * _steady_rate(series, device) * steps
        if repeated >= _CLIMB_BYTES and sum(rises[len(rises) // 2 :]) >= _RECENT_SHARE * sum(rises):
            yield Climb(device, sum(rises), steps)


def _lasting_rises(levels: Sequence[int], earlier_peak: int) -> list[int]:
    """For each reading but the first, by how much it and all later ones exceed all earlier ones."""
    peaks = list(accumulate(levels, max))
    floors = list(accumulate(reversed(levels), min))[::-1]
    return [max(0, floor - max(peak, earlier_peak)) for peak, floor in zip(peaks, floors[1:], strict=False)]


def _steady_rate(series: Sequence[Logbook], device: str) -> float:
    """In bytes a step, of the slowest interval."""
    rates = (
        (after.levels.get(device, 0) - before.levels.get(device, 0)) / max(1, after.steps - before.steps)
        for before, after in pairwise(series)
    )
    return max(0.0, min(rates, default=0.0))
