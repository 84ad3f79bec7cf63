"""Runs the command as a child that cannot tell: it has the same streams, signals and process group."""

import contextlib
import ctypes
import errno
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from letgo._model.errors import InputError

_FORWARDED = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "ABRT", "XCPU")
_PR_SET_PDEATHSIG = 1
_SAME_SECONDS = 0.1

# A terminal, `kill -- -PGID` and Slurm signal every process, and a second SIGINT may abort the checkpoint that the
# first began. Nobody has a reason to signal this witness alone, so what it gets, the command has got too.
_WITNESS = """
import _signal, os, sys, time
for number in map(int, sys.argv[1:]):
    _signal.signal(number, lambda number, frame: os.write(1, b"%d %f\\n" % (number, time.monotonic())))
_signal.pthread_sigmask(_signal.SIG_SETMASK, [])
os.write(1, b"\\n")
os.read(0, 1)
"""


def supervise(command: Sequence[str], env: Mapping[str, str], request: int, on_request: Callable[[], None]) -> int:
    """Returns the exit status, negative for a signal. The signal `request` is passed on only if it would not kill."""
    numbers = {int(getattr(signal, f"SIG{name}")) for name in _FORWARDED} | ({request} if request else set())
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers | {signal.SIGCHLD})
    ignored = signal.signal(signal.SIGCHLD, lambda number, frame: None)  # some systems discard it otherwise
    try:
        with contextlib.closing(_Witness(numbers)) as witness:
            child = _spawn(command, env, mask)
            while child.poll() is None:
                number = signal.sigwait(numbers | {signal.SIGCHLD})
                if number == request:
                    on_request()
                if number == signal.SIGCHLD or (witness.saw(number) and _shares_group(child.pid)):
                    continue
                if number != request or _has_handler(child.pid, number):
                    child.send_signal(number)
            return child.returncode
    finally:
        for number in signal.sigpending() & numbers:  # they were meant for the command
            signal.sigwait({number})
        signal.signal(signal.SIGCHLD, ignored)
        # A scheduler that repeats its SIGTERM must not cost the report. Ctrl-C may.
        signal.pthread_sigmask(signal.SIG_SETMASK, {*mask, *numbers} - {signal.SIGINT, signal.SIGQUIT})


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


def _spawn(command: Sequence[str], env: Mapping[str, str], mask: set[int | signal.Signals]) -> subprocess.Popen[bytes]:
    prctl, parent = getattr(ctypes.CDLL(None), "prctl", None), os.getpid()

    def prepare() -> None:
        if prctl:  # SIGKILL cannot be forwarded
            prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            if os.getppid() != parent:
                os._exit(1)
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


def _has_handler(pid: int, number: int) -> bool:
    try:
        with open(f"/proc/{pid}/status") as lines:
            return any(int(line.split()[1], 16) >> number - 1 & 1 for line in lines if line.startswith("SigCgt:"))
    except OSError:
        return False


class _Witness:
    def __init__(self, numbers: set[int]) -> None:
        command = [sys.executable, "-I", "-S", "-c", _WITNESS, *map(str, numbers)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._sightings: list[tuple[int, float]] = []
        assert self._process.stdout
        self._pipe = self._process.stdout
        self._pipe.readline()

    def saw(self, number: int) -> bool:
        now = time.monotonic()
        while True:
            self._sightings = [seen for seen in self._sightings if seen[1] > now - 10 * _SAME_SECONDS]
            if found := next((seen for seen in self._sightings if seen[0] == number), None):
                self._sightings.remove(found)
                return True
            wait = max(0.0, now + _SAME_SECONDS - time.monotonic())
            words = self._pipe.readline().split() if select.select([self._pipe], [], [], wait)[0] else []
            if not words:
                return False
            self._sightings.append((int(words[0]), float(words[1])))

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
