"""How long a leak leaves the job."""

from collections.abc import Iterable

from letgo._model.job_state import JobState
from letgo._model.observation import Observation
from letgo._model.report import Finding


def steps_left(leaks: Iterable[Observation | Finding], device: str, state: JobState) -> int | None:
    """Until the leaks on this device have filled it, counted from the state's step. None if they will not."""
    if state.loader:  # its steps are not the job's, and it may end with the epoch
        return None
    collected = state.collector_on or state.swept.get(device, 0) > 0
    staying = (leak for leak in leaks if leak.device == device and not (leak.freed_by_gc and collected))
    rate = sum(leak.bytes_per_call or 0 for leak in staying)
    return state.room[device] // rate if rate and device in state.room else None
