"""Captures while the host still has room. The kernel's OOM killer raises nothing, and leaves no time."""

import sys

from letgo._capture.host import room_before_kill
from letgo._capture.identity import this_process
from letgo._capture.procfs import process_sizes
from letgo._model import _clock
from letgo._model.units import MIB
from letgo._session.budget import TimeBudget
from letgo._session.job.session import JobSession

_MIN_GAIN = 32 * MIB  # since the last capture; with less, that one tells as much
_MIN_ROOM = 64 * MIB  # for each process of the node; with less, captures could be what ends the job
_REREAD_SECONDS, _REREAD_SHARE = 2.0, 1 / 8  # of the room; others take from it too
_FREE_CAPTURES, _FREE_SECONDS, _SHARE = 4, 20.0, 0.0025


class LowRoomTrigger:
    """A capture is due once the process has gained as much as is left, so each time that the room halves."""

    def __init__(self, session: JobSession) -> None:
        self._session, self._budget = session, TimeBudget(_FREE_SECONDS, _SHARE, _FREE_CAPTURES)
        self._modules = self._room = self._resident = self._tried_at = 0
        self._read_at = 0.0

    def on_tick(self) -> None:
        is_importing, self._modules = self._modules != len(sys.modules), len(sys.modules)
        resident, now = process_sizes()[2], _clock.monotonic()
        gain = resident - max(self._session.recorder.captured_at, self._tried_at)
        is_known = resident - self._resident < _REREAD_SHARE * self._room and now - self._read_at < _REREAD_SECONDS
        if is_importing or gain < _MIN_GAIN or is_known:
            return
        self._room, self._resident, self._read_at = room_before_kill(), resident, now
        share = self._room // max(1, this_process().local_size)
        if _MIN_ROOM <= share <= gain and self._budget.allows() and not self._session.lock.locked():
            self._session.pause_main(self._capture)

    def _capture(self) -> None:
        session = self._session
        if not session.is_over:
            with self._budget.spending():
                self._tried_at = 0 if session.recorder.capture_low_room(session.steps, self._room) else self._resident
