"""Captures when someone touches the request file."""

import os

from letgo._model import _clock
from letgo._model.job_state import ON_REQUEST
from letgo._session.job.session import JobSession
from letgo._session.job.settings import REQUEST_FILE
from letgo._session.shield import say

_POLL_SECONDS = 1.0  # every rank polls, and the folder may be on a network


class RequestTrigger:
    def __init__(self, session: JobSession, folder: str) -> None:
        self._session, self._path = session, os.path.join(folder, REQUEST_FILE)
        self._seen, self._poll_at = self._touched_at(), _clock.monotonic()

    def is_requested(self) -> bool:
        now = _clock.monotonic()
        if now < self._poll_at:
            return False
        before, self._seen, self._poll_at = self._seen, self._touched_at(), now + _POLL_SECONDS
        return self._seen not in (before, 0)

    def answer(self) -> None:
        self._session.pause_main(self._capture, self._may_pause)

    def _touched_at(self) -> int:
        try:
            return os.stat(self._path).st_mtime_ns
        except OSError:
            return 0

    def _may_pause(self) -> bool:
        allowed = self._session.may_pause()
        self._seen = self._seen if allowed else -1  # so that the next poll sees the request again
        return allowed

    def _capture(self) -> None:
        if path := self._session.recorder.store.path_of(self._session.capture(ON_REQUEST)):
            say(f"wrote {path}")
