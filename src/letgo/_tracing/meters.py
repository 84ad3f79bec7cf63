"""Watches for the line after which something that has no visible holder exists, and stays."""

from collections import Counter
from types import FrameType

from letgo._capture import _heap
from letgo._capture.backends.registry import active_backends
from letgo._capture.procfs import process_sizes
from letgo._capture.totals import total_of
from letgo._model.host import RESIDENT
from letgo._model.report import Culprit
from letgo._tracing.sightings import Stack, Watch, blame, stack_of

_LOOKBACK = 64
_NOISE = 64  # bytes


class StrayWatch(Watch):
    """A new object of this type gets a reference that comes from no Python object."""

    def __init__(self, type_name: str) -> None:
        self._type, self._backends = type_name, active_backends()
        self._old = set(_heap.strays(type_name))
        self._since: dict[int, Stack] = {}

    def look(self, frame: FrameType, line: int) -> None:
        now = set(_heap.strays(self._type)).union(*(each.shared_with_native() for each in self._backends)) - self._old
        if now != self._since.keys():
            stack = stack_of(frame, line)
            self._since = {at: self._since.get(at, stack) for at in now}

    def culprits(self) -> list[Culprit]:
        stacks = Counter(self._since[at] for at in _heap.strays(self._type) if at in self._since)
        return [culprit for stack, _ in stacks.most_common(2) for culprit in blame(stack)]


class AllocationWatch(Watch):
    """An allocator's total rises, and no later fall matches the rise."""

    def __init__(self, allocator: str, device: str, expected: int) -> None:
        self._wanted, self._expected = (device, allocator), expected
        self._backends = [b for b in active_backends() if any(c.allocator == allocator for c in b.counters())]
        self._rises: list[tuple[int, Stack]] = []
        self._total = self._read()

    def look(self, frame: FrameType, line: int) -> None:
        change = self._read() - self._total
        if abs(change) > _NOISE:
            if change > 0:
                self._rises.append((change, stack_of(frame, line)))
            else:
                self._fall(-change)
            self._total = self._read()  # this watch allocates too

    def culprits(self) -> list[Culprit]:
        self._fall(self._total - self._read())
        sizes: Counter[Stack] = Counter()
        for size, stack in self._rises:
            sizes[stack] += size
        stacks = [stack for stack, size in sizes.most_common(2) if size * 5 >= self._expected]
        return [culprit for stack in stacks for culprit in blame(stack, "allocation")]

    def _read(self) -> int:
        if self._wanted[1] == RESIDENT:
            return process_sizes()[1]
        counters = (counter for backend in self._backends for counter in backend.counters())
        return total_of(counters, *self._wanted).requested

    def _fall(self, size: int) -> None:
        """Match the latest rise of this size, or else the latest rises."""
        for at in range(len(self._rises) - 1, max(-1, len(self._rises) - _LOOKBACK), -1):
            if abs(self._rises[at][0] - size) * 100 <= size:
                del self._rises[at]
                return
        while size > 0 and self._rises:
            rise, stack = self._rises.pop()
            if rise > size:
                self._rises.append((rise - size, stack))
            size -= rise
