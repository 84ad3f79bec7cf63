"""Finds the parts of a job that letgo did not watch. Each is a doubt, which rules out a pass."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from letgo._judge import policy
from letgo._model.capture import Capture
from letgo._model.doubts import BadStatus, Climb, Crashed, Doubt, Missed, NoStatus, Unclosed
from letgo._model.host import CHILDREN, PRIVATE, RESIDENT
from letgo._model.job_state import AT_LOW_ROOM, CLOSING, JobState


def doubts_about_run(lasts: Sequence[Capture], status: int | None) -> Iterator[Doubt]:
    """`lasts` has the last capture of each process under one command."""
    states = [(last, last.job_state) for last in lasts if last.job_state]
    steps = max((state.steps for _, state in states), default=None)
    if status:
        yield BadStatus(status, steps, next((state.error for _, state in states if state.role == "command"), ""))
    elif status is None and any(state.role != "unsupervised" for _, state in states):
        yield NoStatus()
    for last, state in states:
        # If any process had steps, it does not matter that another could not see its own.
        yield from (Missed(last.process, gap) for gap in state.gaps if not (steps and gap.hides_steps))
        if status and state.role == "command":
            continue  # BadStatus already reports how it ended
        if last.reason not in CLOSING and _must_close(state, job_has_steps=bool(steps)):
            yield Unclosed(last.process, state.steps, state.room.get("cpu") if last.reason == AT_LOW_ROOM else None)
        elif state.error and (state.steps or state.role != "helper"):
            yield Crashed(last.process, state.error)


def _must_close(state: JobState, job_has_steps: bool) -> bool:
    """Whether the process owes a closing record. Libraries end their idle helpers without notice."""
    return state.role == "command" or bool(state.steps) or not (job_has_steps or state.role == "helper")


def late_climbs(state: JobState, series: Sequence[JobState] = ()) -> Iterator[Climb]:
    """Find memory that piled up in the last steps, beyond the steady rate of the judged captures in `series`."""
    found: set[str] = set()
    for device, readings in state.readings.items():
        # A heap takes a while to settle, and a child's rise in the last steps is its work.
        if device in (CHILDREN, PRIVATE) or (
            device == RESIDENT and ("cpu" in found or state.steps < policy.MIN_HEAP_STEPS)
        ):
            continue
        least = policy.MIN_JOB_HOST_BYTES if device == RESIDENT else policy.MIN_CLIMB_BYTES
        rises = _lasting_rises([level for _, level in readings], state.peaks.get(device, 0))
        steps = readings[-1][0] - readings[0][0] if readings else 0
        repeated = (
            sum(sorted(rises)[: -policy.ONE_OFF_RISES]) - policy.MAX_EVEN_RATIO * _steady_rate(series, device) * steps
        )
        if repeated >= least and sum(rises[len(rises) // 2 :]) >= policy.MIN_RECENT_SHARE * sum(rises):
            found.add(device)
            yield Climb("cpu" if device == RESIDENT else device, sum(rises), steps)


def _lasting_rises(levels: Sequence[int], earlier_peak: int) -> list[int]:
    """For each reading but the first, by how much it and all later ones exceed all earlier ones."""
    peaks = list(accumulate(levels, max))
    floors = list(accumulate(reversed(levels), min))[::-1]
    return [max(0, floor - max(peak, earlier_peak)) for peak, floor in zip(peaks, floors[1:], strict=False)]


def _steady_rate(series: Sequence[JobState], device: str) -> float:
    """The rate of the slowest interval, in bytes a step."""
    rates = (
        (after.levels.get(device, 0) - before.levels.get(device, 0)) / max(1, after.steps - before.steps)
        for before, after in pairwise(series)
    )
    return max(0.0, min(rates, default=0.0))
