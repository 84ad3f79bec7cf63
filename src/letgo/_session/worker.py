"""letgo's thread. Work is done here while the program waits, so that it is out of reach of the program's signal
handlers, tensor modes and compiler, and so that the wait can end before the work does.

None of the program's code runs here. native/heap/threads.c keeps collections and trace functions off this thread.
"""

import _thread
import functools
import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable

from letgo._capture import _heap, _interrupts
from letgo._capture.backends.torch_private import keep_from_compiler
from letgo._capture.labels import loaded
from letgo._session.shield import describe_fault, say

ANSWER_SECONDS = 0.25  # a main thread that takes longer is blocked in C
_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"

Job = Callable[[], object]
_running: set["Worker"] = set()
own_threads: set[int] = set()


class Worker:
    def __init__(self, tick: Callable[[], float]) -> None:
        """`tick` is called when there is no job, and returns the seconds until the next. Neither may raise."""
        self._tick = tick
        self._jobs: deque[tuple[Job, _thread.LockType] | None] = deque()
        self._wake = _heap.new_event()

    def start(self) -> None:
        _watch_forks()
        # The program's signals must not go to this thread. `threading` would list it, and trace it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(_heap.run_own_thread, (self._work,))
            _running.add(self)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        _running.discard(self)
        self._jobs.append(None)
        _heap.set_event(self._wake)

    def run(self, job: Job, seconds: float) -> None:
        """From one of the program's threads: wait for the job, but no longer than this."""
        done = _locked()
        self._jobs.append((job, done))
        _heap.set_event(self._wake)
        done.acquire(timeout=seconds)

    def _work(self) -> None:
        own_threads.add(_thread.get_ident())
        try:
            self._serve()
        except Exception as error:
            say(f"a fault in letgo ({describe_fault(error)}). Its thread has stopped; the program goes on.")
        finally:
            own_threads.discard(_thread.get_ident())

    def _serve(self) -> None:
        delay = 0.02
        while True:
            if not self._jobs and _heap.await_event(self._wake, delay):
                continue
            order = self._jobs.popleft() if self._jobs else (self._tick, _locked())
            if order is None:
                return
            try:
                result = order[0]()
                delay = result if isinstance(result, float) else delay
            finally:
                order[1].release()


def with_main_held(job: Job, seconds: float, may_stop: Callable[[], bool]) -> None:
    """From the worker: do the job while the main thread stands between two bytecodes, or is blocked anyway.

    `may_stop` is asked on the main thread, and can call the job off.
    """
    arrived, done, answers = _heap.new_event(), _locked(), []

    def hold() -> None:
        if done.locked():
            answers.append(may_stop())
            _heap.set_event(arrived)
            done.acquire(timeout=seconds)

    keep_from_compiler(hold.__code__)
    try:
        if _interrupts.call_soon(hold):
            _heap.await_event(arrived, ANSWER_SECONDS)
        if all(answers):
            job()
    finally:
        done.release()


def _locked() -> _thread.LockType:
    lock = _thread.allocate_lock()
    lock.acquire()
    return lock


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(before=_excuse_own_threads, after_in_child=_running.clear)
    os.register_at_fork(after_in_child=own_threads.clear)


def _excuse_own_threads() -> None:
    """From 3.12, fork() warns of other threads. A program that has none of its own should not hear of letgo's."""
    if sys.version_info >= (3, 12) and _running and _thread._count() <= len(_running):
        filterwarnings = loaded("warnings").get(
            "filterwarnings", warnings.filterwarnings
        )  # the program's, if it has one
        filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)
