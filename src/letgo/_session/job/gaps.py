"""What a process knows of its own watching: what letgo missed, and how it ended."""

import sys

from letgo._model.job_state import Gap
from letgo._model.units import format_bytes
from letgo._session import steps
from letgo._session.job.settings import Settings
from letgo._session.job.store import TooLargeError
from letgo._session.shield import describe_fault


def gap_for(error: Exception, step: int) -> Gap:
    if isinstance(error, MemoryError):
        return Gap("capture_failed", step)
    if isinstance(error, TooLargeError):
        return Gap("capture_too_large", step, format_bytes(error.size))
    return Gap("letgo_fault", step, describe_fault(error))


def warning_for(gap: Gap, stopped: bool) -> str:
    if gap.cause == "capture_failed":
        problem = "there is too little host memory left for a capture"
    elif gap.cause == "capture_too_large":
        problem = f"a capture of {gap.detail} is too large to keep"
    else:
        problem = f"a fault in letgo ({gap.detail})"
    return f"{problem}. {'It has stopped watching' if stopped else 'It will try again'}; the program goes on."


def step_gaps(settings: Settings, count: int) -> list[Gap]:
    """At the end: why there may have been steps, though none was seen."""
    if count:
        return []
    if settings.step:
        return [Gap("step_not_called", detail=settings.step)]
    return [Gap("steps_unseen", detail=steps.unfollowed)] if steps.unfollowed else []


def uncaught_error() -> BaseException | None:
    """The exception that ended the program. Test runners and shells also store those that they catch."""
    error, traceback = vars(sys).get("last_value"), vars(sys).get("last_traceback")
    reached_top = traceback is not None and traceback.tb_frame.f_back is None
    return error if reached_top else None
