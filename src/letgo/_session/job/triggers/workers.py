"""Hears how multiprocessing's workers end. One that dies before its first step has left no record of its own."""

import functools
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from letgo._session.hooks import Trigger, on_import, patched

_DISMISSED = "_letgo_dismissed"


def on_worker_failure(on_failure: Callable[[int, int], None]) -> Trigger:
    """Calls it with the pid and the status of each worker that fails, unless its parent told it to end."""
    return on_import("multiprocessing.popen_fork", lambda module: _patched(module.Popen, on_failure))


class _Status:
    """Stands for `Popen.returncode`. It has no __get__, so reads are as before, and no frame joins a wait."""

    def __init__(self, on_failure: Callable[[int, int], None]) -> None:
        self._on_failure = on_failure

    def __set__(self, popen: object, status: int | None) -> None:
        fields = vars(popen)
        fields["returncode"] = status
        # Schedulers send SIGTERM to every process, and the command's own status then says how that went.
        if status and status != -signal.SIGTERM and _DISMISSED not in fields:
            self._on_failure(fields.get("pid", 0), status)


@contextmanager
def _patched(popen_class: Any, on_failure: Callable[[int, int], None]) -> Iterator[None]:
    """The other start methods' classes derive from this one."""
    send_signal = popen_class._send_signal

    @functools.wraps(send_signal)
    def dismiss(popen: object, number: int) -> None:
        vars(popen)[_DISMISSED] = True
        send_signal(popen, number)

    with patched(popen_class, "_send_signal", dismiss), patched(popen_class, "returncode", _Status(on_failure)):
        yield
