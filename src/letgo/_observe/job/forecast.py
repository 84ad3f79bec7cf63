"""How long a leak leaves the job."""

from collections.abc import Sequence

from letgo._model.capture import Capture
from letgo._model.report import Finding
from letgo._observe.job.series import logbook_of


def steps_left(findings: Sequence[Finding], device: str, capture: Capture) -> int | None:
    """Until the leaks on this device have filled it, counted from the capture. None if they will not."""
    log = logbook_of(capture)
    collected = log.collector_on or log.swept.get(device, 0) > 0
    rate = sum(
        finding.bytes_per_call or 0
        for finding in findings
        if finding.severity == "error" and finding.device == device and not (finding.freed_by_gc and collected)
    )
    return log.room[device] // rate if rate and device in log.room else None


def roughly(steps: int) -> str:
    """`about 1,900 steps`: two digits are all that a forecast has."""
    steps = max(1, round(steps, 2 - len(str(steps))))
    return f"about {steps:,} step{'s' * (steps > 1)}"
