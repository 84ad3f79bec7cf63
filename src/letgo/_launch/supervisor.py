"""Runs the command as a child that cannot tell: it has the same streams, signals and process group."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from letgo._launch.relay import SIGNALS, STOPS, Delivery, Relay
from letgo._model.errors import InputError

_PR_SET_PDEATHSIG = 1
_WAKE_SECONDS = 0.05


def supervise(command: Sequence[str], env: Mapping[str, str], request: int, on_request: Callable[[], None]) -> int:
    """Returns the exit status, negative for a signal. The signal `request` kills no process that does not handle it."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    # If SIGCHLD is ignored, the command's status is lost.
    ignored = [signal.SIGCHLD] if signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN else []
    try:
        with contextlib.closing(Relay(command)) as relay:
            child = _spawn(command, env, mask, [*ignored, request] if request else ignored)
            child.returncode = _follow(child.pid, relay, request, on_request)
            return child.returncode
    finally:
        while pending := signal.sigpending():  # they were meant for the command
            signal.sigwait(pending)
        # A scheduler that repeats its SIGTERM must not cost the report. The keyboard still works.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGQUIT, *STOPS} - mask)


def exit_as(status: int) -> int:
    """Die of the command's signal, so that a shell or a scheduler sees what it would have seen."""
    if status < 0:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command's core must not be overwritten
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status


def _follow(pid: int, relay: Relay, request: int, on_request: Callable[[], None]) -> int:
    stopped_by, waker = 0, -1
    while True:
        for delivery in relay.receive():
            if delivery.number == request:
                on_request()
                if not _survives(pid, request):
                    continue
            is_echo = delivery.sender in (pid, waker)
            if not (delivery.shared and _shares_group(pid)) and not is_echo:
                _pass_on(delivery, pid)
        changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if changed and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            return os.waitstatus_to_exitcode(status)
        if changed:
            stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else 0
        if stopped_by and relay.is_idle:
            waker = _stop_beside(pid, stopped_by)


def _pass_on(delivery: Delivery, pid: int) -> None:
    with contextlib.suppress(OSError):  # it has become another user's
        if delivery.value is None:
            os.kill(pid, delivery.number)
        else:
            ctypes.CDLL(None).sigqueue(pid, delivery.number, ctypes.c_void_p(delivery.value))


def _stop_beside(pid: int, number: int) -> int:
    """Stop as the command has, so that the shell sees it. Returns the id of the process that was to end the stop.

    Whoever stopped the command may continue or kill only that, and a stopped process cannot watch for it.
    """
    parent = os.getpid()
    if number == signal.SIGSTOP and not _status(pid):  # nothing could tell when it runs again
        return -1
    try:
        waker = os.fork()
    except OSError:
        return -1
    if not waker:
        try:
            while os.getppid() == parent:
                if _status(pid).get("State", "T")[0] not in "Tt":
                    os.kill(parent, signal.SIGCONT)
                time.sleep(_WAKE_SECONDS)
        finally:
            os._exit(0)
    if not signal.sigpending():  # a stop would discard a pending SIGCONT
        os.kill(parent, number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        signal.pthread_sigmask(signal.SIG_BLOCK, {number})
    if not signal.sigpending():  # it did not stop, as a container's first process never does
        time.sleep(_WAKE_SECONDS)
    os.kill(waker, signal.SIGKILL)
    os.waitpid(waker, 0)
    return waker


def _spawn(
    command: Sequence[str], env: Mapping[str, str], mask: set[int | signal.Signals], ignored: Sequence[int]
) -> subprocess.Popen[bytes]:
    prctl, parent = getattr(ctypes.CDLL(None), "prctl", None), os.getpid()

    def prepare() -> None:
        if prctl:  # SIGKILL cannot be forwarded
            prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            if os.getppid() != parent:
                os._exit(1)
        for number in ignored:  # unlike a handler, this is inherited through fork and exec
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        return subprocess.Popen(command, env=env, close_fds=False, preexec_fn=prepare)
    except OSError as error:
        cause = "no such program" if error.errno == errno.ENOENT else error.strerror
        raise InputError(f"cannot run {command[0]}: {cause}") from None


def _shares_group(pid: int) -> bool:
    try:
        return os.getpgid(pid) == os.getpgrp()
    except OSError:
        return True


def _survives(pid: int, number: int) -> bool:
    """Whether it handles or ignores the signal. A library may have put the default action back."""
    status = _status(pid)
    return any(int(status.get(field, "0"), 16) >> number - 1 & 1 for field in ("SigCgt", "SigIgn"))


def _status(pid: int) -> dict[str, str]:
    """Empty where there is no /proc."""
    try:
        with open(f"/proc/{pid}/status", errors="replace") as lines:
            return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    except OSError:
        return {}
