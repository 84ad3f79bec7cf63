"""Hands a job's settings to the Python processes under its command."""

import json
import os
from dataclasses import asdict

from letgo._formats.records import from_plain
from letgo._session.job.settings import Settings

VARIABLE = "LETGO_JOB"
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def watching_environment(settings: Settings) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [STARTUP_FOLDER, os.environ.get("PYTHONPATH")]))
    return {**job_environment(settings), "PYTHONPATH": path}


def job_environment(settings: Settings) -> dict[str, str]:
    return {VARIABLE: json.dumps(asdict(settings))}


def inherited_settings() -> Settings | None:
    text = os.environ.get(VARIABLE)
    settings: Settings | None = from_plain(Settings, json.loads(text), VARIABLE) if text else None
    return settings
