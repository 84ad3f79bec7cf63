"""A history, indexed by stack and by allocating line."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from letgo._model.history import NO_STACK, Frame, History, Segment, Stack
from letgo._model.report import Culprit
from letgo._model.stacks import blamed_frames, program_frames
from letgo._observe.snapshot.pools import graph_segments

MAX_CULPRITS = 4


class Trace:
    def __init__(self, history: History) -> None:
        self.history = history
        self.device, self.stacks, self.end = history.device, history.stacks, history.events
        lifetimes = history.lifetimes
        self.born, self.died, self.size, self.stack = lifetimes.born, lifetimes.died, lifetimes.size, lifetimes.stack
        self.first = bisect_left(self.born, 0)  # allocations before this one are older than the history
        self.recorded = self.first < len(self.born)
        self.wrapped = any(self.stack[: self.first])  # older blocks have stacks, so their events were dropped
        self._frames: dict[int, Stack] = {}
        self._alive: dict[int, list[int]] = {}

    @cached_property
    def by_stack(self) -> dict[int, list[int]]:
        groups: dict[int, list[int]] = defaultdict(list)
        for allocation, stack in enumerate(self.stack):
            groups[stack].append(allocation)
        return dict(groups)

    @cached_property
    def graph_segments(self) -> list[Segment]:
        return graph_segments(self.history)

    def alive(self, moment: int) -> list[int]:
        if moment not in self._alive:
            self._alive[moment] = self.history.alive(moment)
        return self._alive[moment]

    def bytes_of(self, allocations: Iterable[int]) -> int:
        return sum(map(self.size.__getitem__, allocations))

    def between(self, start: int, stop: int) -> range:
        """The allocations made from one event up to another."""
        return range(bisect_left(self.born, start), bisect_left(self.born, stop))

    def frames(self, stack: int) -> Stack:
        if stack not in self._frames:
            self._frames[stack] = program_frames(self.stacks[stack])
        return self._frames[stack]

    def line(self, stack: int) -> Frame | None:
        return next(iter(self.frames(stack)), None)

    def culprits(self, blocks: Iterable[tuple[int, int]]) -> tuple[Culprit, ...]:
        """From (stack, bytes) pairs: the allocating lines, largest first, then the user's callers of the largest."""
        weights: Counter[int] = Counter()
        for stack, size in blocks:
            weights[stack] += size
        del weights[NO_STACK]
        lines: Counter[Frame] = Counter()
        for stack, size in weights.items():
            lines[self.frames(stack)[0]] += size
        if not lines:
            return ()
        frames = [line for line, _ in lines.most_common(MAX_CULPRITS)]
        heaviest = next(stack for stack, _ in weights.most_common() if self.line(stack) == frames[0])
        callers = list(blamed_frames(self.stacks[heaviest], MAX_CULPRITS + 1)[1:])
        if callers and self._is_shared_helper(heaviest, weights):
            frames.insert(0, callers[0])
        chosen = list(dict.fromkeys(frames + callers))[:MAX_CULPRITS]
        return tuple(Culprit(*frame, "allocation", caller=frame not in lines) for frame in chosen)

    def _is_shared_helper(self, stack: int, accused: Counter[int]) -> bool:
        """A one-line function that other callers use for other sizes says nothing; its caller does."""
        line, caller = self.frames(stack)[:2]
        if line.function == "forward" or self._lines_in[line.file, line.function] != {line.line}:
            return False
        sizes = {self.size[allocation] for allocation in self.by_stack.get(stack, ())}
        return any(
            self.frames(other)[1:2] != (caller,) and self.size[allocations[-1]] not in sizes
            for other, allocations in self.by_stack.items()
            if other not in accused and self.line(other) == line
        )

    @cached_property
    def _lines_in(self) -> dict[tuple[str, str], set[int]]:
        lines = defaultdict(set)
        for frame in {frame for stack in self.by_stack for frame in self.frames(stack)}:
            lines[frame.file, frame.function].add(frame.line)
        return lines
