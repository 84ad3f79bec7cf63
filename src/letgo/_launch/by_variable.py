"""A job under LETGO_WATCH. It has no supervisor, so its first Python process has the report made when it exits."""

import os
import signal
import sys
from dataclasses import replace

from letgo._capture import _interrupts
from letgo._launch.environment import job_environment
from letgo._session.job.folder import new_job, remove_if_empty
from letgo._session.job.settings import Settings


def lead_new_job() -> Settings:
    """The processes that this one starts join the job."""
    settings = new_job(os.environ.get("LETGO_FOLDER"))
    settings = replace(settings, leader=os.getpid(), step=os.environ.get("LETGO_STEP", ""))
    os.environ.update(job_environment(settings))
    return settings


def report_at_exit(settings: Settings) -> None:
    _interrupts.set_last_command([sys.executable, "-P", "-m", "letgo._cli.ended", settings.folder, settings.job])


def report_now_if_interrupted(error: BaseException | None) -> None:
    """Python then dies of SIGINT, and never exits."""
    if isinstance(error, KeyboardInterrupt):
        _interrupts.run_last_command(-signal.SIGINT)


def has_records(settings: Settings) -> bool:
    return os.path.isdir(settings.folder) and any(name.startswith(settings.job) for name in os.listdir(settings.folder))


def leave_no_trace(settings: Settings) -> None:
    """For a process of no interest, such as a health check that inherits the variable from its container."""
    _interrupts.set_last_command([])
    if not os.environ.get("LETGO_FOLDER"):
        remove_if_empty(settings.folder)
