"""Captures the heap near peaks, to learn who holds each buffer.

A peak is known to be one only afterwards, and a capture is slow. So there is one for each line that sets a new high,
one when the level has tripled or comes back higher after a fall, and one when the peak recurs, as in any loop.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from types import FrameType

from letgo._capture.backends.torch_cuda import is_capturing_graph
from letgo._capture.process import take_capture
from letgo._model.graph import Graph
from letgo._model.lifetimes import Buffer, Sighting
from letgo._model.places import library_of
from letgo._model.report import Limit
from letgo._model.stacks import is_plumbing
from letgo._model.units import MIB
from letgo._tracing.lifetimes import _lifetimes
from letgo._tracing.lifetimes.hooks import device_name

_HIGH, _REPEAT, _REFUSAL = 1, 2, 4
_KEPT = 6
_FIRST_BYTES = 4 * MIB  # a lower peak is captured only when it recurs
_RISE, _LATE_RISE, _MANY = 1.05, 1.25, 12  # between captures; the second applies after so many, as under a leak
_FALL = 0.2
_PILE_RISE = 3  # for one line that goes on adding, whose results have another holder by then
_CHECK_RISE = 1.01  # between looks at the running line
_MIN_UNSIGHTED_SHARE = 0.02  # of the peak, for a last capture


@dataclass
class _Device:
    captured: int = 0  # the high at the last capture
    repeated: int = 0  # the same, for the last capture of a recurring peak
    lines: dict[tuple[tuple[str, int], ...], float] = field(default_factory=dict)  # the high for each one's second

    def is_due(self, lines: tuple[tuple[str, int], ...], high: int, rise: float) -> bool:
        """A line is captured again once its own part has tripled, since a pile may stay small beside the weights."""
        if lines not in self.lines:
            self.lines[lines] = self.captured + _PILE_RISE * (high - self.captured)
            return True
        if high >= self.lines[lines]:
            self.lines[lines] = math.inf
            return True
        return high >= rise * self.captured


class Sightings:
    def __init__(self) -> None:
        self.limits: dict[str, Limit] = {}
        self._kept: deque[Sighting] = deque(maxlen=_KEPT)
        self._devices: dict[int, _Device] = {}
        self._count = self._refusals = 0
        self._last_refusal: list[Sighting] = []

    def all(self) -> tuple[Sighting, ...]:
        return (*self._kept, *self._last_refusal)

    def on_alarm(self, reasons: int, frame: FrameType | None) -> None:
        levels = _lifetimes.levels()
        on_gpu = max((high for device, _, high, _, _ in levels if device_name(device) != "cpu"), default=0)
        rise = _RISE if self._count < _MANY else _LATE_RISE
        wanted = False
        for number, (device, _, high, fall, _) in enumerate(levels):
            state = self._devices.setdefault(number, _Device())
            is_minor = device_name(device) == "cpu" and high < on_gpu
            is_due = False
            if reasons & _HIGH and not is_minor and high >= max(_FIRST_BYTES, rise * state.captured):
                needed = rise * rise if fall >= _FALL * high else _PILE_RISE
                is_due = state.is_due(_users_lines(frame), high, needed)
            if reasons & _REPEAT and not is_minor and high > rise * state.repeated:
                is_due, state.repeated = True, high
            state.captured = high if is_due else state.captured
            above = max(on_gpu * is_minor, rise * state.captured, _CHECK_RISE * high)
            _lifetimes.wake(number, int(above), not is_minor and high > rise * state.repeated, is_due)
            wanted |= is_due
        if reasons & _REFUSAL:
            self._refusals += 1
            if self._refusals <= _MANY:  # a search for the batch size is refused many times
                self._last_refusal = self._capture(unwound=True)
        elif wanted:
            self._count += 1
            self._kept += self._capture()

    def take_first(self, adopt: Callable[[Graph], None]) -> None:
        graph = take_capture("peak").graph
        adopt(graph)
        clock, rows = _lifetimes.alive()
        self._kept.append(Sighting(clock, graph, buffers_of(rows, _devices())))

    def take_last(self, unwound: bool) -> None:
        """If much of what is alive has been in no capture."""
        levels, last = _lifetimes.levels(), max((sighting.clock for sighting in self.all()), default=0)
        unsighted = sum(buffer.size for buffer in buffers_of(_lifetimes.alive()[1], _devices()) if buffer.born >= last)
        if unsighted > _MIN_UNSIGHTED_SHARE * max((high for _, _, high, _, _ in levels), default=0):
            self._kept = deque([*self._kept, *self._capture(unwound)])

    def _capture(self, unwound: bool = False) -> list[Sighting]:
        if is_capturing_graph():
            return []
        try:
            clock, rows = _lifetimes.alive()
            graph = take_capture("peak").graph
            # Another thread may have freed one meanwhile, and its address may be a new buffer's.
            still = {row[0] for row in _lifetimes.alive()[1]}
            return [Sighting(clock, graph, buffers_of((row for row in rows if row[0] in still), _devices()), unwound)]
        except MemoryError:
            message = "There was too little memory to capture the heap, so some holders have no name."
            self.limits["no_room"] = Limit("no_room", message)
            return []


def buffers_of(rows: Iterable[tuple[int, ...]], devices: Sequence[str]) -> tuple[Buffer, ...]:
    return tuple(Buffer._make((*row[:4], devices[row[4]], *row[5:])) for row in rows)


def _devices() -> list[str]:
    return [device_name(device) for device, *_ in _lifetimes.levels()]


def _users_lines(frame: FrameType | None) -> tuple[tuple[str, int], ...]:
    lines = []
    while frame:
        file = str.__str__(frame.f_code.co_filename)
        if not (library_of(file) or is_plumbing(file)):
            lines.append((file, frame.f_lineno or 0))
        frame = frame.f_back
    return tuple(lines)
