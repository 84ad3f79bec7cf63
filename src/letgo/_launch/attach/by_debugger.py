"""Starts letgo's thread in the target, by having one of its threads call letgo_enter() of native/heap/entry.c."""

import contextlib
import mmap
import os
import signal
import time

from letgo._launch.attach.debuggers import Debugger, DebuggerError
from letgo._launch.attach.safe_points import is_waiting, stop_at_safe_point
from letgo._launch.attach.target import Target
from letgo._model.errors import InputError

_RETRY_SECONDS = 0.2
_CALL_SECONDS = 10.0  # the least that calls get once they have begun, however late that is
_SCRATCH_BYTES = 1 << 16
_FUNCTIONS = ("__errno_location", "mmap", "munmap", "dlopen", "dlsym", "dlerror")


def enter_by_debugger(target: Target, debugger: Debugger, library: str, script: str, folder: str) -> bool:
    """False if no thread came to a safe point before the debugger's deadline."""
    functions, deadline = {name: target.c_function(name) for name in _FUNCTIONS}, debugger.deadline
    try:
        while time.monotonic() < deadline:
            debugger.deadline = max(deadline, time.monotonic() + _CALL_SECONDS)
            debugger.attach(target.pid)
            if thread := stop_at_safe_point(target, debugger):
                debugger.prepare_calls(thread)
                _Borrowed(target, debugger, thread, functions).enter(library, script, folder)
                _wake_for_signals(target, debugger)
                debugger.detach()
                return True
            debugger.detach()
            time.sleep(_RETRY_SECONDS)
    except TimeoutError:
        raise InputError(
            f"{debugger.name} did not get into process {target.pid} in time, and lets go of it as soon as it can. "
            "Try again with a longer --timeout"
        ) from None
    except (DebuggerError, OSError) as error:
        if not target.is_alive():
            raise InputError(f"process {target.pid} ended as letgo was attaching") from None
        raise InputError(
            f"{debugger.name} could not attach to process {target.pid}: {str(error).rstrip('. ')}. "
            "Try a newer version, or another --debugger"
        ) from None
    return False


class _Borrowed:
    """A thread at a safe point."""

    def __init__(self, target: Target, debugger: Debugger, thread: int, functions: dict[str, int]) -> None:
        self._target, self._debugger, self._thread, self._functions = target, debugger, thread, functions

    def enter(self, library: str, script: str, folder: str) -> None:
        errno_at = self._call("__errno_location")
        errno = self._target.read(errno_at, 4)  # the thread may be about to read it
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        scratch = self._call("mmap", 0, _SCRATCH_BYTES, access, flags, -1, 0)
        failure = "it has no memory left"
        if scratch != -1:
            failure = self._load_and_enter(*self._place(scratch, library, "letgo_enter", script, folder))
            self._call("munmap", scratch, _SCRATCH_BYTES)
        self._target.write(errno_at, errno)
        if failure:
            raise InputError(f"process {self._target.pid} could not start letgo: {failure}")

    def _load_and_enter(self, library: int, name: int, script: int, folder: int) -> str:
        handle = self._call("dlopen", library, os.RTLD_NOW)
        function = handle and self._call("dlsym", handle, name)
        if not function:
            return os.fsdecode(self._target.read(self._call("dlerror"), 1024).partition(b"\0")[0])
        error = self._debugger.call(self._thread, function, script, folder) & 0xFFFFFFFF
        return os.strerror(error) if error else ""

    def _place(self, address: int, *texts: str) -> list[int]:
        """Write the texts to the target's memory, so that none passes through the debugger's parser."""
        addresses = []
        for data in map(os.fsencode, texts):
            self._target.write(address, data + b"\0")
            addresses.append(address)
            address += len(data) + 1
        return addresses

    def _call(self, name: str, *arguments: int) -> int:
        return self._debugger.call(self._thread, self._functions[name], *arguments)


def _wake_for_signals(target: Target, debugger: Debugger) -> None:
    """A signal that came during the calls would have ended the main thread's wait, so that Python ran its handler.

    The kernel is about to restart that wait, with a code from -512 to -516. Make it fail with EINTR instead.
    """
    caught = int(target.status().get("SigCgt", "0"), 16)
    numbers = (signal.Signals.__members__.get(name) for name in debugger.signals())
    came = any(number and caught >> (number - 1) & 1 for number in numbers)
    if came and os.uname().machine == "x86_64" and is_waiting(target, target.pid):
        with contextlib.suppress(DebuggerError):
            if -516 <= debugger.evaluate(target.pid, "$rax") <= -512:
                debugger.evaluate(target.pid, "$rax = -4")
