"""The time that may go to work which sharpens a report, but which it can do without."""

from collections.abc import Iterator
from contextlib import contextmanager

from letgo._model._clock import monotonic, thread_time


class Allowance:
    def __init__(self, seconds: float, share: float) -> None:
        """So many seconds of CPU, or this share of the time since now. A busy machine shrinks neither."""
        self._seconds, self._share = seconds, share
        self._began, self._spent, self._cpu_spent = monotonic(), 0.0, 0.0

    def is_open(self, worth: int = 1) -> bool:
        """Work that is worth several times as much may go on until that many times the allowance is spent."""
        earned = self._share * (monotonic() - self._began)
        return self._cpu_spent < worth * self._seconds or self._spent < worth * earned

    @contextmanager
    def spending(self) -> Iterator[None]:
        began, cpu_began = monotonic(), thread_time()
        yield
        self._spent += monotonic() - began
        self._cpu_spent += thread_time() - cpu_began
