"""What every observer of one device's peak works from."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

from letgo._model.history import Frame
from letgo._model.lifetimes import Recording
from letgo._observe.peak.heap import Heap
from letgo._observe.peak.places import Function, Places, Runs
from letgo._observe.peak.replay import Replay
from letgo._tracing.liveness import Step


class Scene:
    def __init__(self, replay: Replay, places: Places, heaps: Sequence[Heap]) -> None:
        self.replay, self.places, self.buffers = replay, places, replay.buffers
        self.recording: Recording = replay.recording
        self.sites = [buffer.born_at for buffer in replay.births]
        self.top_site = self.sites[replay.top]
        clock = replay.births[replay.top].born
        self.heaps = sorted(heaps, key=lambda heap: abs(heap.clock - clock))  # the nearest to the peak comes first
        self._steps: dict[Function, Runs[Step | int | None]] = {}

    @cached_property
    def lines(self) -> Runs[Frame]:
        """By the innermost statement outside PyTorch."""
        return Runs(self.sites, lambda site: self.places.statement(self.places.line[site]))

    @cached_property
    def own_lines(self) -> Runs[Frame]:
        """By the innermost statement of the user's."""
        return Runs(self.sites, lambda site: self.places.statement(self.places.own_line[site]))

    def steps_of(self, function: Function) -> Runs[Step | int | None]:
        """By the statement that this function is in: a line number if the source is unclear, and None outside it."""
        if function not in self._steps:
            self._steps[function] = Runs(self.sites, lambda site: self.step_of(function, site))
        return self._steps[function]

    def step_of(self, function: Function, site: int) -> Step | int | None:
        frame = self.places.frame(self.places.frames_of(function)[site])
        return self.places.step(frame) or frame.line or None

    def is_within_line(self, number: int, lines: Runs[Frame]) -> bool:
        """Whether it is freed before any other statement allocates."""
        start, end = self.replay.starts[number], self.replay.ends[number]
        return bool(self.buffers[number].died_at) and end <= lines.ends[lines.at(start)]

    def end_of_statement(self, runs: Runs[Step | int | None], number: int) -> int:
        """The moment after the statement that last uses it.

        A loop in which no other statement allocates is one run, which is split where like births recur. The first turn
        may be longer, since it takes the workspaces.
        """
        replay = self.replay
        last_use, like = replay.last_uses[number], replay.siblings(self.buffers[number])
        again = like[bisect_left(like, last_use, key=replay.starts.__getitem__) :][:1]
        run = runs.at(last_use - 1)
        if again and replay.starts[again[0]] < runs.ends[run]:
            first = like[bisect_left(like, runs.starts[run], key=replay.starts.__getitem__)]
            return max(last_use, replay.starts[again[0]] - (replay.starts[first] - runs.starts[run]))
        return runs.ends[run]
