"""Finds a thread that a debugger can borrow.

It must hold no lock of the allocator's or the loader's, since it is to call both. And it must have nothing in the wide
vector registers, which a debugger may not restore. That is so for a thread that waits in the C library, and for one
that is in the interpreter's own code.
"""

import contextlib
import os

from letgo._launch.attach.debuggers import Debugger
from letgo._launch.attach.target import Target

# The numbers of read, futex, and the calls that only wait: poll, select, epoll, sleep, pause, accept, recv and wait.
_CALLS = {
    "x86_64": (0, 202, {7, 23, 34, 35, 43, 45, 47, 61, 128, 130, 230, 232, 247, 270, 271, 281, 288, 441}),
    "aarch64": (63, 98, {22, 72, 73, 95, 101, 115, 133, 137, 202, 207, 212, 242, 260, 441}),
}
_RESTART = {"x86_64": 219, "aarch64": 128}  # restart_syscall, which resumes a wait with a timeout
_FUTEX_COMMAND, _FUTEX_WAIT_BITSET = 0x7F, 9  # semaphores and conditions wait with it; a mutex, as in malloc, does not
# A thread that leaves native code, or runs Python, soon calls one of these.
_DOORS = ("PyEval_RestoreThread", "PyEval_SaveThread", "_PyEval_EvalFrameDefault", "PyObject_Free", "PyMem_Free")
_DOOR_SECONDS = 1.0


def stop_at_safe_point(target: Target, debugger: Debugger) -> int:
    """With the debugger attached. Returns the thread, or 0 if there is none just now."""
    threads = target.threads()
    waiting = (thread for thread in threads if is_waiting(target, thread))
    running = (thread for thread in threads[:1] if _is_interpreting(target, debugger, thread))
    doors = filter(None, map(target.python_symbol, _DOORS))
    return next(waiting, 0) or next(running, 0) or debugger.run_to(doors, _DOOR_SECONDS)


def is_waiting(target: Target, thread: int) -> bool:
    call, machine = target.system_call(thread), os.uname().machine
    if len(call) < 4 or machine not in _CALLS or not target.is_in_c_library(call[-1]):
        return False
    (number, first, second, *_), (read, futex, waits) = call, _CALLS[machine]
    if number == read:  # malloc reads a file of the kernel's now and then
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{target.pid}/fd/{first}").startswith(("pipe:", "socket:", "/dev/"))
    if number == futex:
        return second & _FUTEX_COMMAND == _FUTEX_WAIT_BITSET
    return number in waits or number == _RESTART[machine]


def _is_interpreting(target: Target, debugger: Debugger, thread: int) -> bool:
    # Python's handler of a signal may have interrupted malloc. While it runs, that signal is blocked.
    in_handler = int(target.status(thread).get("SigBlk", "1"), 16)
    return not in_handler and target.is_in_interpreter(debugger.evaluate(thread, "$pc"))
