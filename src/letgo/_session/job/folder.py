"""Makes the folder for a job's captures."""

import contextlib
import os
import tempfile
import time

from letgo._model.errors import InputError
from letgo._session.job.settings import DEFAULT_FOLDER, REQUEST_FILE, Settings
from letgo._session.shield import say


def new_job(folder: str | None) -> Settings:
    """Without a `folder`, the job gets a new one."""
    job = os.urandom(4).hex()
    return Settings(_make_folder(folder, job), job)


def _make_folder(chosen: str | None, job: str) -> str:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{job}"
    try:
        folder = os.path.abspath(chosen or os.path.join(DEFAULT_FOLDER, name))
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        if chosen:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"cannot keep captures in {chosen}: {cause}") from None
        folder = os.path.join(tempfile.gettempdir(), f"letgo-{name}")
        say(f"cannot make {DEFAULT_FOLDER}/ here ({error.strerror}); the captures go to {folder}")
        with contextlib.suppress(OSError):
            os.mkdir(folder, 0o700)
    return folder


def remove_if_empty(folder: str) -> None:
    """For a folder of letgo's naming, which goes with its parent if that was made for it."""
    with contextlib.suppress(OSError):
        os.rmdir(folder)
        if os.path.basename(os.path.dirname(folder)) == DEFAULT_FOLDER:
            os.rmdir(os.path.dirname(folder))


def ask_for_captures(folder: str) -> None:
    with contextlib.suppress(OSError), open(os.path.join(folder, REQUEST_FILE), "w"):
        os.utime(os.path.join(folder, REQUEST_FILE))
