"""The command's side of `attach`: gets letgo into the target, and waits for its captures."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator

from letgo._capture import _heap
from letgo._launch.attach import arrival, stay
from letgo._launch.attach.by_debugger import enter_by_debugger
from letgo._launch.attach.by_remote_exec import enter_by_remote_exec, has_remote_exec
from letgo._launch.attach.debuggers import find_debugger
from letgo._launch.attach.exchange import DONE, FAILED, Exchange, Request
from letgo._launch.attach.target import Target
from letgo._model.errors import InputError

__all__ = ["stay", "visit"]  # importing `stay` here compiles its modules, which the target is then spared

_POLL_SECONDS = 0.02
_OFFER_SECONDS = 1.0  # that the main thread has to take a script, if a debugger could do without it
_LIBRARY, _SCRIPT = os.path.abspath(_heap.__file__), os.path.abspath(arrival.__file__)


@contextlib.contextmanager
def visit(
    target: Target, request: Request, debugger: str | None, timeout: float, on_wait: Callable[[], None]
) -> Iterator[list[str]]:
    """Gives the paths of the captures, which are removed afterwards. A first Ctrl-C ends the watch early."""
    target.require_sight_of(_LIBRARY)
    with _exchange_with(target, request) as (exchange, folder):
        _enter(target, exchange, folder, debugger, timeout)
        try:
            _await_end(target, exchange, timeout, on_wait)
        except KeyboardInterrupt:
            exchange.ask_to_stop()
            _await_end(target, exchange, timeout, on_wait)
        if not (captures := exchange.captures()):
            cause = f"it could not write to {os.path.dirname(folder)}" if target.is_alive() else "it ended"
            raise InputError(f"process {target.pid} left no capture: {cause}")
        yield captures


@contextlib.contextmanager
def _exchange_with(target: Target, request: Request) -> Iterator[tuple[Exchange, str]]:
    """Also gives the target's own path to it."""
    places = [place for place in (target.variable("TMPDIR"), "/tmp", "/dev/shm") if os.path.isabs(place)]
    with contextlib.ExitStack() as stack:
        for place in places:
            with contextlib.suppress(OSError):
                # By descriptor, since /proc/PID/root goes with the process.
                parent = os.open(target.root + place, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, parent)
                exchange = Exchange(tempfile.mkdtemp(prefix="letgo-attach-", dir=f"/proc/self/fd/{parent}"))
                stack.callback(exchange.remove)
                os.chown(exchange.folder, target.uid, -1, follow_symlinks=False)
                stack.callback(os.close, exchange.ask(request))
                break
        else:
            raise InputError(f"cannot make a folder for process {target.pid} in {' or '.join(places)}")
        yield exchange, os.path.join(place, os.path.basename(exchange.folder))


def _enter(target: Target, exchange: Exchange, folder: str, chosen: str | None, timeout: float) -> None:
    deadline, found = time.monotonic() + timeout, find_debugger(chosen)
    stuck = f"the main thread of process {target.pid} stayed in native code for {timeout:g} s"
    if has_remote_exec() and not chosen:
        until = min(deadline, time.monotonic() + _OFFER_SECONDS) if found else deadline
        if enter_by_remote_exec(target, exchange, _LIBRARY, _SCRIPT, folder, until):
            return
        if not found:
            raise InputError(f"{stuck}. Give it work to do, or install gdb or lldb, which can do without that thread")
    if not found:
        wanted = f"{chosen} is not on the PATH" if chosen else "before Python 3.14, attaching needs gdb or lldb"
        raise InputError(f"{wanted}. Install one, as with `apt install gdb` or `conda install gdb`")
    kind, path = found
    with contextlib.closing(kind(path, deadline)) as debugger:
        if not enter_by_debugger(target, debugger, _LIBRARY, _SCRIPT, folder):
            raise InputError(f"{stuck}, and no other was at a safe point. Try again later, or with a longer --timeout")


def _await_end(target: Target, exchange: Exchange, timeout: float, on_wait: Callable[[], None]) -> None:
    sign, deadline = 0, 0.0
    while True:
        is_alive, status = target.is_alive(), exchange.status()
        if status.startswith(FAILED):
            raise InputError(f"cannot watch process {target.pid}: {status.removeprefix(FAILED)}")
        if status == DONE or not is_alive:
            return
        if sign != (sign := exchange.last_sign_of_life()):
            deadline = time.monotonic() + timeout
        if time.monotonic() > deadline:
            raise InputError(_silence(target, timeout, has_arrived=bool(status)))
        on_wait()
        time.sleep(_POLL_SECONDS)


def _silence(target: Target, timeout: float, has_arrived: bool) -> str:
    if target.status().get("State", "").startswith("T"):
        cause = "it is stopped"
    elif has_arrived:
        cause = "its heap takes longer to read, or native code keeps the GIL"
    else:
        cause = "a thread is stuck in native code, and keeps the GIL"
    return (
        f"process {target.pid} gave no answer for {timeout:g} s: {cause}. letgo leaves it as soon as it can. "
        "Try again later, or with a longer --timeout"
    )
