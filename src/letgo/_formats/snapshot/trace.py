"""Replays a device's events into the lifetimes of its allocations."""

from array import array
from typing import Any

from letgo._formats.snapshot._reader import Event
from letgo._formats.snapshot.confinement import Allowance
from letgo._formats.snapshot.fields import MAX_NUMBER, address, expect, number
from letgo._formats.snapshot.stacks import Stacks
from letgo._model.history import BEFORE, GRAIN, NO_STACK, Failure, History, Lifetimes, Segment

_BATCH = 4096  # events between two signs of progress
_RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}


def replay(
    device: int, segments: tuple[Segment, ...], events: list[Any], stacks: Stacks, allowance: Allowance
) -> History:
    state = _Replay(f"device_traces[{device}]", len(events), stacks)
    for start in range(0, len(events), _BATCH):
        allowance.renew(
            "" if start % (16 * _BATCH) else f"replaying cuda:{device}: {start:,} of {len(events):,} events"
        )
        state.advance(events[start : start + _BATCH], start)
    state.settle(segments)
    # Only changes of the reserved total were recorded, so it is counted back from the end.
    offset = sum(segment.size for segment in segments) - state.reserved
    failures = tuple(failure._replace(reserved=max(failure.reserved + offset, 0)) for failure in state.failures)
    lifetimes, releases = state.lifetimes(), frozenset(state.releases)
    return History(f"cuda:{device}", (), segments, lifetimes, len(events), failures, (), state.unrecorded, releases)


class _Replay:
    def __init__(self, where: str, events: int, stacks: Stacks) -> None:
        self._where, self._events, self._stacks = where, events, stacks
        self._recorded = Lifetimes()
        self._older: list[tuple[int, int, int, int]] = []  # died, size, stack, freed_by
        self._live: dict[int, int] = {}  # address: allocation
        self._pending: dict[int, int] = {}  # address: size, between the two events of a free
        self._pending_bytes = 0
        self._known: dict[int, int] = {}  # the id of a list of frames: its stack
        self.failures: list[Failure] = []
        self.releases: set[int] = set()
        self.reserved = self.unrecorded = 0

    def advance(self, events: list[Any], start: int) -> None:
        """The loop that a million events go through, hence the local names."""
        live, pending, known, never = self._live, self._pending, self._known, self._events + 1
        recorded = self._recorded
        born, died, sizes, freed_by = recorded.born, recorded.died, recorded.size, recorded.freed_by
        for index, event in enumerate(events, start):
            if type(event) is not Event and not (event := self._rare(event, index)):
                continue
            action, where, size, frames, time = event
            if not 0 <= size <= MAX_NUMBER:
                number({"size": size}, "size", self._name(index))
            stack = known.get(id(frames))
            if stack is None:
                stack = known[id(frames)] = self._stacks.number(frames)
            if action == "alloc":
                if where in live:
                    died[live[where]] = index
                    self.unrecorded += 1
                if where in pending:
                    self._pending_bytes -= pending.pop(where)
                live[where] = len(born)
                born.append(index)
                died.append(never)
                sizes.append(size + -size % GRAIN)
                recorded.stack.append(stack)
                freed_by.append(NO_STACK)
                recorded.time.append(time if type(time) is int and 0 <= time <= MAX_NUMBER else 0)
            elif where in pending:
                self._pending_bytes -= pending.pop(where)
            else:
                if action == "free_requested":
                    pending[where] = size
                    self._pending_bytes += size
                allocation = live.pop(where, None)
                if allocation is None:
                    self._older.append((index, size + -size % GRAIN, NO_STACK, stack))
                else:
                    died[allocation], freed_by[allocation] = index, stack

    def _rare(self, event: Any, index: int) -> Event | None:
        """The reader leaves a common event as a dict only if it is malformed, or written one item at a time."""
        where = self._name(index)
        action = expect(expect(event, dict, where).get("action"), str, f"{where}.action")
        if action in ("alloc", "free_requested", "free_completed", "free"):
            place = address(event, "addr", where), number(event, "size", where)
            return Event((action, *place, event.get("frames"), event.get("time_us")))
        if action in _RESERVING:
            self.reserved += _RESERVING[action] * number(event, "size", where)
            if _RESERVING[action] < 0:
                self.releases.add(self._stacks.number(event.get("frames")))
        elif action == "oom":
            free = None if event.get("device_free") is None else number(event, "device_free", where)
            requested, stack = number(event, "size", where, limit=1 << 64), self._stacks.number(event.get("frames"))
            self.failures.append(Failure(index, requested, free, self.reserved, self._pending_bytes, stack))
        return None

    def settle(self, segments: tuple[Segment, ...]) -> None:
        """The segments have the last word on what is in use."""
        for segment in segments:
            for block in segment.blocks:
                if block.state != "used":
                    continue
                allocation = self._live.pop(block.address, None)
                if allocation is None:
                    size = min(block.requested + -block.requested % GRAIN, block.size)
                    self._older.append((self._events + 1, size, block.stack, NO_STACK))
                else:
                    self._recorded.size[allocation] = min(self._recorded.size[allocation], block.size)
                    self._recorded.stack[allocation] = self._recorded.stack[allocation] or block.stack
        for allocation in self._live.values():
            self._recorded.died[allocation] = self._events
        self.unrecorded += len(self._live)

    def lifetimes(self) -> Lifetimes:
        older, recorded = self._older, self._recorded
        rows = [(BEFORE, *row, 0) for row in older]
        columns = recorded.born, recorded.died, recorded.size, recorded.stack, recorded.freed_by, recorded.time
        joined = [array("q", [row[field] for row in rows]) for field in range(len(columns))]
        for whole, column in zip(joined, columns, strict=True):
            whole.extend(column)
        return Lifetimes(*joined)

    def _name(self, index: int) -> str:
        return f"{self._where}[{index}]"
