"""The time that letgo may spend on work that it can do without."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from letgo._model._clock import monotonic, thread_time


class TimeBudget:
    """The first `free_seconds` or `free_runs` of work are free. After that, it may take `share` of the time.

    With `saves_up`, all the time since the start earns credit. Otherwise each run must be paid off before the next.
    """

    def __init__(
        self, free_seconds: float, share: float = 0.0, free_runs: float = math.inf, saves_up: bool = False
    ) -> None:
        self._free_seconds, self._share, self._free_runs, self._saves_up = free_seconds, share, free_runs, saves_up
        self.spent, self.runs = 0.0, 0
        self._owed, self._since = 0.0, monotonic()

    def allows(self, worth: float = 1) -> bool:
        """Work that is worth several times as much has that many times the budget."""
        return self.is_free(worth) or self.has_earned(worth)

    def is_free(self, worth: float = 1) -> bool:
        return self.runs < self._free_runs and self.spent < worth * self._free_seconds

    def has_earned(self, worth: float = 1) -> bool:
        return self._owed <= worth * self._share * (monotonic() - self._since)

    def spend(self, seconds: float, runs: int = 1, cpu_seconds: float | None = None) -> None:
        """Work with no `runs` belongs to the last run. A busy machine does not shrink the free CPU seconds."""
        self.spent += seconds if cpu_seconds is None else cpu_seconds
        self.runs += runs
        self._owed = seconds + (self._owed if self._saves_up or not runs else 0.0)
        self._since = self._since if self._saves_up else monotonic()

    @contextmanager
    def spending(self, runs: int = 1) -> Iterator[None]:
        began, cpu_began = monotonic(), thread_time()
        yield
        self.spend(monotonic() - began, runs, thread_time() - cpu_began)
