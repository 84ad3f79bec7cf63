"""Captures when memory runs out: as PyTorch's allocator fails, or at exit if the error ended the program."""

import functools
import math
import sys
from dataclasses import replace
from types import FrameType
from typing import Any

from letgo._capture.backends.torch_cuda import is_capturing_graph, observe_cuda_ooms
from letgo._capture.backends.torch_private import keep_from_compiler
from letgo._capture.stacks import main_thread
from letgo._model.job_state import AT_OOM, OomEvent
from letgo._session.budget import TimeBudget
from letgo._session.hooks import Listeners, Trigger
from letgo._session.job.oom_events import allocator_oom, fatal_oom
from letgo._session.job.session import JobSession

# An autotuner may fail a thousand times, so after two captures they get this share of the time.
_FREE_CAPTURES, _SHARE = 2, 0.01


class OomTrigger:
    def __init__(self, session: JobSession) -> None:
        self._session, self._budget = session, TimeBudget(math.inf, _SHARE, _FREE_CAPTURES)
        self._captured = 0  # the number of the last failure that was captured

    def observing(self, torch: Any) -> Trigger:
        return _allocator_listeners(torch).adding(self._on_failure)

    def capture_fatal(self, error: BaseException | None, host_room: int) -> None:
        """At exit, where an uncaught exception still holds the frames that it came through."""
        vitals, steps = self._session.vitals, self._session.steps
        vitals.meter.refresh()
        if fatal := fatal_oom(error, vitals.meter.read(forced=True), host_room):
            vitals.died_of_oom = True
            if not vitals.oom or not _is_same(vitals.oom, replace(fatal, step=steps)):
                vitals.note_oom(fatal, steps)
            self._capture()

    def _on_failure(self, device: int, size: int, limit: int, free: int, frame: FrameType | None) -> None:
        """PyTorch would raise this function's exception in place of its own."""
        session = self._session
        try:
            # A backward pass fails on a thread of autograd's, which has no stack of its own. Its caller waits.
            frame = frame or sys._current_frames().get(main_thread())  # noqa: TID251
            oom = allocator_oom(sys.modules["torch"], device, size, limit, free, frame)
            session.vitals.note_oom(oom, session.steps)
            if not session.is_over and self._budget.allows() and not is_capturing_graph():
                with self._budget.spending():
                    session.run(self._capture, session.max_pause)
        except Exception as error:
            session.note_fault(error)

    def _capture(self) -> None:
        oom = self._session.vitals.oom
        if oom and oom.count != self._captured:
            self._session.capture(AT_OOM)
            self._captured = oom.count


def _is_same(announced: OomEvent, fatal: OomEvent) -> bool:
    """A wrapper may raise the error again from its own frame, but an earlier failure was on another line."""
    lines = {(call.file, call.line) for call in announced.calls}
    shared = not lines or not fatal.stack or any((line.file, line.line) in lines for line in fatal.stack)
    return (announced.device, announced.step) == (fatal.device, fatal.step) and shared


@functools.cache
def _allocator_listeners(torch: Any) -> Listeners:
    """PyTorch has no way to remove an observer."""
    listeners = Listeners()

    def observe(device: int, size: int, limit: int, free: int) -> None:
        listeners(device, size, limit, free, sys._getframe().f_back)

    keep_from_compiler(observe.__code__)
    observe_cuda_ooms(torch, observe)
    return listeners
