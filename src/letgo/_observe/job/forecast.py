"""How long a leak leaves the job."""

from collections.abc import Iterable

from letgo._model.logbook import Logbook
from letgo._model.observation import Observation
from letgo._model.report import Finding


def steps_left(leaks: Iterable[Observation | Finding], device: str, log: Logbook) -> int | None:
    """Until the leaks on this device have filled it, counted from the logbook's step. None if they will not."""
    if log.loader:  # its steps are not the job's, and it may end with the epoch
        return None
    collected = log.collector_on or log.swept.get(device, 0) > 0
    staying = (leak for leak in leaks if leak.device == device and not (leak.freed_by_gc and collected))
    rate = sum(leak.bytes_per_call or 0 for leak in staying)
    return log.room[device] // rate if rate and device in log.room else None
