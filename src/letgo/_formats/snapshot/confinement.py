"""Runs the unpickler in a child process, with time and memory in proportion to the bytes it has read.

Forbidding globals is not enough. A few bytes of pickle can ask for a memo of 32 GiB, hash a tuple that shares
its halves a hundred levels deep, or overflow the C stack, and none of these can be interrupted from Python.
"""

import contextlib
import faulthandler
import gc
import os
import pickle
import resource
import signal
import traceback
import warnings
from collections.abc import Callable
from typing import BinaryIO, NoReturn, TypeVar, cast

from letgo._model.errors import InputError
from letgo._model.units import GIB, MIB

T = TypeVar("T")

SPARE_MEMORY, MEMORY_PER_BYTE = 256 * MIB, 64  # real snapshots take 4 to 12 bytes for each one in the file
STALL_SECONDS, STALL_SECONDS_PER_GIB = 2.0, 10.0  # of CPU time, between two signs of progress
_NO_MEMORY = "unpickling it takes more memory than this machine has, or than any snapshot of its size needs"
_DEATHS: dict[int, str] = {
    signal.SIGVTALRM: "unpickling it makes no progress: its structure is exponentially shared",
    signal.SIGSEGV: "its structure is nested too deeply to unpickle",
    signal.SIGBUS: "its structure is nested too deeply to unpickle",
    signal.SIGKILL: _NO_MEMORY,
}


class Allowance:
    """The child's means to report progress, which earns it more time and memory."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self._kept: list[object] = []
        self._limit, self._hard_limit = resource.getrlimit(resource.RLIMIT_AS)
        self._base = _address_space()
        self.bytes_read = 0
        self.renew()

    def renew(self, message: str = "") -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, STALL_SECONDS + STALL_SECONDS_PER_GIB * self.bytes_read / GIB)
        if self._base:
            machine = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
            limit = self._base + min(SPARE_MEMORY + MEMORY_PER_BYTE * self.bytes_read, machine)
            if self._limit == resource.RLIM_INFINITY or limit < self._limit:
                resource.setrlimit(resource.RLIMIT_AS, (limit, self._hard_limit))
            else:
                resource.setrlimit(resource.RLIMIT_AS, (self._limit, self._hard_limit))
        if message:
            _send(self._pipe, "progress", message)

    def keep(self, *objects: object) -> None:
        """Leave these for the process's exit, which is quicker than freeing them one by one."""
        self._kept += objects


def confined(work: Callable[[Allowance], T], progress: Callable[[str], None]) -> T:
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # about threads, whose locks the child does not touch
        child = os.fork()
    if not child:
        os.close(reader)
        _serve(work, writer)
    os.close(writer)
    kind, value = "progress", cast(object, "")
    try:
        with open(reader, "rb") as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while kind == "progress":
                kind, value = pickle.load(pipe)
                if kind == "progress":
                    progress(str(value))
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = _wait(child)
    if kind == "result":
        return cast(T, value)
    if isinstance(value, Exception):
        raise value
    if -status in _DEATHS:
        raise InputError(_DEATHS[-status])
    raise RuntimeError(f"the snapshot reader ended with status {status}")


def _serve(work: Callable[[Allowance], object], descriptor: int) -> NoReturn:
    try:
        gc.disable()  # millions of containers and no garbage: collecting would double the time
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
        with open(descriptor, "wb") as pipe:
            allowance = Allowance(pipe)
            outcome: tuple[str, object]
            try:
                outcome = "result", work(allowance)
            except InputError as error:
                outcome = "error", error
            except MemoryError:
                outcome = "error", InputError(_NO_MEMORY)
            except Exception:
                outcome = "error", RuntimeError(traceback.format_exc())
            allowance.renew()
            _send(pipe, *outcome)
    finally:
        os._exit(0)


def _send(pipe: BinaryIO, kind: str, value: object) -> None:
    pickle.dump((kind, value), pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _wait(child: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except ChildProcessError:  # SIGCHLD is ignored, so the status is lost
        return -signal.SIGKILL


def _address_space() -> int:
    """0 where there is no /proc; there, the limit on time has to do."""
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[0]) * resource.getpagesize()
    except OSError:
        return 0
