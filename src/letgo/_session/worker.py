"""letgo's thread. Work is done here while the program waits, so that it is out of reach of the program's signal
handlers, tensor modes and compiler, and so that the wait can end before the work does.

None of the program's code runs here. native/heap/threads.c keeps collections and trace functions off this thread.
"""

import _thread
import posix
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from letgo._capture import _heap, _interrupts
from letgo._capture.backends.torch_private import keep_from_compiler
from letgo._capture.labels import loaded
from letgo._session.hooks import on_fork
from letgo._session.shield import describe_fault, say

ANSWER_SECONDS = 0.25  # a main thread that takes longer is blocked in C
_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"
_FIRST_TICK_SECONDS = 0.02

Work = Callable[[], object]
_running: set["Worker"] = set()


class Worker:
    """A trigger: the thread runs from entry to exit."""

    def __init__(self, tick: Callable[[], float], join_seconds: float = 1.0, on_start: Work = bool) -> None:
        """`tick` is called when there is no work, and returns the seconds until the next. Neither may raise."""
        self._tick, self._join_seconds, self._on_start = tick, join_seconds, on_start
        self._orders: deque[tuple[Work, _thread.LockType] | None] = deque()
        self._wake, self._ended = _heap.new_event(), _locked()
        self._hooks = ExitStack()
        self.ident = self._pid = 0

    @property
    def is_running(self) -> bool:
        return self._pid == posix.getpid()  # a forked child has no such thread

    def __enter__(self) -> Self:
        # The program's signals must not go to this thread. `threading` would list it, and trace it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.ident, self._pid = _thread.start_new_thread(_heap.run_own_thread, (self._work,)), posix.getpid()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _running.add(self)
        self._hooks.enter_context(on_fork("before", _excuse_own_threads))
        return self

    def __exit__(self, *exception: object) -> None:
        if self.is_running:
            self._orders.append(None)
            _heap.set_event(self._wake)
            self._ended.acquire(timeout=0 if self.ident == _thread.get_ident() else self._join_seconds)
        self._pid = 0
        _running.discard(self)
        self._hooks.close()

    def run(self, work: Work, seconds: float) -> None:
        """From one of the program's threads: wait for the work, but no longer than this."""
        done = _locked()
        self._orders.append((work, done))
        _heap.set_event(self._wake)
        done.acquire(timeout=seconds if self.is_running else 0)

    def _work(self) -> None:
        try:
            self._on_start()
            self._serve()
        except Exception as error:
            say(f"a fault in letgo ({describe_fault(error)}). Its thread has stopped; the program goes on.")
        finally:
            self._ended.release()

    def _serve(self) -> None:
        delay = _FIRST_TICK_SECONDS
        while True:
            if not self._orders and _heap.await_event(self._wake, delay):
                continue
            order = self._orders.popleft() if self._orders else (self._tick, _locked())
            if order is None:
                return
            try:
                result = order[0]()
                delay = result if isinstance(result, float) else delay
            finally:
                order[1].release()


def with_main_held(work: Work, seconds: float, may_stop: Callable[[], bool]) -> None:
    """From the worker: do the work while the main thread stands between two bytecodes, or is blocked anyway.

    `may_stop` is asked on the main thread, and can call the work off.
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
            work()
    finally:
        done.release()


def _locked() -> _thread.LockType:
    lock = _thread.allocate_lock()
    lock.acquire()
    return lock


def _excuse_own_threads() -> None:
    """From 3.12, fork() warns of other threads. A program that has none of its own should not hear of letgo's."""
    own = sum(worker.is_running for worker in _running)
    if sys.version_info >= (3, 12) and own and _thread._count() <= own:
        filterwarnings = loaded("warnings").get(
            "filterwarnings", warnings.filterwarnings
        )  # the program's, if it has one
        filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)
