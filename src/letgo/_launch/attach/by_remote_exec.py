"""Starts letgo's thread in the target with sys.remote_exec(), which Python has from 3.14."""

import contextlib
import os
import sys
import time

from letgo._launch.attach.exchange import STATUS, Exchange
from letgo._launch.attach.target import Target
from letgo._model.errors import InputError

_POLL_SECONDS = 0.005
_NAME = "enter.py"
# The main thread runs this, so it does as little as it can.
_SCRIPT = """\
import _imp, posix
class spec:
    name, origin = "letgo_entry", {library!a}
try:
    error = _imp.create_dynamic(spec).enter({script!a}, {folder!a})
    error = error and posix.strerror(error)
except ImportError as failure:
    error = failure.msg
if error:
    with open({status!a}, "a") as file:
        print(ascii("failed: " + error), file=file)
"""


def has_remote_exec() -> bool:
    return getattr(sys, "remote_exec", None) is not None


def enter_by_remote_exec(
    target: Target, exchange: Exchange, library: str, script: str, folder: str, deadline: float
) -> bool:
    """False if the main thread ran no Python before the deadline. `folder` is the target's path to the exchange."""
    names = {"script": os.fsencode(script), "folder": os.fsencode(folder), "status": os.path.join(folder, STATUS)}
    os.close(exchange.create(_NAME, _SCRIPT.format(library=library, **names).encode()))
    path = os.path.join(folder, _NAME)
    try:
        _send(target, path)
        while not exchange.status() and target.is_alive() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    finally:
        is_withdrawn = not exchange.status() and _withdraw(target, path)
    return not is_withdrawn


def _send(target: Target, path: str) -> None:
    try:
        # It insists that the path exists here too, and the target may have a /tmp of its own.
        vars(sys)["remote_exec"](target.pid, path if os.path.exists(path) else _shared_name(target, path))
    except (OSError, RuntimeError) as error:
        raise InputError(f"Python refused to attach to process {target.pid}: {error}") from None


def _shared_name(target: Target, path: str) -> str:
    return target.root + path


def _withdraw(target: Target, path: str) -> bool:
    """Blank the path in the main thread's state. Whether the script had yet to run.

    A script that waits would run when a signal wakes the thread, and swallow the exception of the signal's handler.
    """
    with contextlib.suppress(OSError):
        runtime = target.python_symbol("_PyRuntime")
        mapping = target.mapping_at(runtime)
        data = target.read(runtime, mapping.end - runtime) if mapping else b""
        for name in _shared_name(target, path), path:
            if (at := data.find(os.fsencode(name) + b"\0")) >= 0:
                target.write(runtime + at, b"\0")
                return True
    return False
