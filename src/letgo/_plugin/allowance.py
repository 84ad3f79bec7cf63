"""The time that may go to work which sharpens a report, but which it can do without."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class Allowance:
    def __init__(self, seconds: float, share: float) -> None:
        """So many seconds, or this share of the time since now if that is more."""
        self._seconds, self._share = seconds, share
        self._began, self._spent = perf_counter(), 0.0

    def is_open(self, worth: int = 1) -> bool:
        """Work that is worth several times as much may go on until that many times the allowance is spent."""
        return self._spent < worth * max(self._seconds, self._share * (perf_counter() - self._began))

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = perf_counter()
        yield
        self._spent += perf_counter() - began
