"""One device's level at each birth, as it was and as it would be after an edit."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from operator import sub

from letgo._model.lifetimes import ALIVE, Buffer, Gap, Recording
from letgo._model.waste import Change


class Replay:
    """A moment is the index of a birth. Buffers are numbered in order of birth."""

    def __init__(self, recording: Recording, device: str, until_refusal: bool = False) -> None:
        """With `until_refusal` it ends at the refused request, as if that had been granted."""
        self.recording, self.device = recording, device
        buffers = sorted(buffer for buffer in recording.buffers if buffer.device == device)
        if until_refusal and (refusal := recording.refusal):
            clock = refusal.clock
            buffers = [b._replace(died=ALIVE) if b.died > clock else b for b in buffers if b.born < clock]
            buffers.append(Buffer(clock, clock + 1, ALIVE, refusal.size, device, born_at=refusal.site))
        self.buffers = buffers
        self.numbers = {buffer.born: number for number, buffer in enumerate(buffers)}
        starts, ends = zip(*sorted(recording.windows), strict=True)
        self.births = [b for b in buffers if (at := bisect_right(starts, b.born)) and b.born < ends[at - 1]]
        self.births += buffers[-1:] * (until_refusal and buffers[-1:] != self.births[-1:])
        self._clocks = [buffer.born for buffer in self.births]
        self.starts = [self.moment(buffer.born) for buffer in buffers]
        self.last_uses = [self.moment(buffer.used) for buffer in buffers]
        self.ends = [self.moment(buffer.died) for buffer in buffers]
        self.levels = self.totals(zip(self.starts, self.ends, (buffer.size for buffer in buffers), strict=True))
        self.peak = max(self.levels, default=0)
        self.top = self.levels.index(self.peak) if self.levels else 0
        self._floor = recording.floors.get(device, 0)

    def moment(self, clock: int) -> int:
        """The first one at or after this time."""
        return bisect_left(self._clocks, clock)

    def alive(self, moment: int) -> list[int]:
        return [n for n, (start, end) in enumerate(zip(self.starts, self.ends, strict=True)) if start <= moment < end]

    def totals(self, spans: Iterable[tuple[int, int, int]]) -> list[int]:
        """At each moment, the bytes of the (start, end, bytes) that cover it."""
        steps = [0] * (len(self.births) + 1)
        for start, end, size in spans:
            if start < end:
                steps[start] += size
                steps[end] -= size
        return list(accumulate(steps[:-1]))

    def levels_after(self, changes: Iterable[Change]) -> list[int]:
        return list(map(sub, self.levels, self.totals(change[1:] for change in disjoint(changes))))

    def saving(self, changes: Iterable[Change]) -> int:
        return self.peak - max(self._floor, max(self.levels_after(changes)))

    def held(self, changes: Iterable[Change]) -> int:
        return sum(size for _, start, end, size in disjoint(changes) if start <= self.top < end and size > 0)

    def freed_from(self, number: int, moment: int) -> Change:
        return Change(number, max(moment, self.starts[number]), self.ends[number], self.buffers[number].size)

    def siblings(self, buffer: Buffer) -> list[int]:
        """The buffers with its origin."""
        return self._by_origin.get(buffer.origin, [])

    def like(self, numbers: Iterable[int]) -> list[int]:
        """These and their siblings."""
        own = set(numbers)
        origins = {self.buffers[number].origin for number in own}
        return sorted(own.union(*(self._by_origin.get(origin, ()) for origin in origins)))

    @cached_property
    def recurrences(self) -> list[int]:
        """The moments at which the peak's allocation is made."""
        return [self.starts[number] for number in self.siblings(self.births[self.top])] or [self.top]

    @cached_property
    def _by_origin(self) -> dict[tuple[int, int], list[int]]:
        found = defaultdict(list)
        for number, buffer in enumerate(self.buffers):
            if buffer.born_at:
                found[buffer.origin].append(number)
        return found

    @cached_property
    def gaps(self) -> dict[int, list[Gap]]:
        found = defaultdict(list)
        for gap in self.recording.gaps:
            if gap.buffer in self.numbers:
                found[self.numbers[gap.buffer]].append(gap)
        return found


def disjoint(changes: Iterable[Change]) -> Sequence[Change]:
    """Two edits cannot both take the same bytes away."""
    found: list[Change] = []
    last, reached = -1, 0
    for change in sorted(changes):
        if change.size > 0:
            start = max(change.start, reached) if change.buffer == last else change.start
            if start >= change.end:
                continue
            last, reached, change = change.buffer, change.end, change._replace(start=start)
        found.append(change)
    return found
