"""`guard`: keeps cyclic garbage within a budget, and collects no more than that takes."""

import gc
from types import TracebackType
from typing import Self

from letgo._capture import _heap, _interrupts
from letgo._capture.backends.torch_cuda import is_capturing_graph
from letgo._capture.backends.torch_private import keep_from_compiler
from letgo._capture.totals import Levels
from letgo._model import _clock
from letgo._model.errors import InputError
from letgo._model.units import GIB, format_bytes, parse_bytes
from letgo._session import marks
from letgo._session.hooks import on_exit
from letgo._session.meter import Meter
from letgo._session.recorder import Recorder
from letgo._session.session import Session
from letgo._session.shield import describe_fault, say
from letgo._session.steps import on_step
from letgo._session.worker import ANSWER_SECONDS, Worker

DEFAULT_BUDGET = GIB
_TICK_SECONDS = 0.01  # between readings where no steps come: a GPU can fill gigabytes in a second
_QUIET_STEPS, _MAX_QUIET_SECONDS = 3, 1.0  # without a step, after which the clock takes over
_DOUBT_SECONDS = 2.0  # that an excess between steps must last, since it may be one step's activations
_YOUNG_SECONDS = 0.005  # beyond this, the survivors of young collections are let go to the old generation
_MOST_PATIENCE = 100  # times the cost of a full collection that freed nothing
_METER_SHARE, _CHEAP_SECONDS = 0.005, 0.0002  # of the time for readings, not counting those quicker than this
_FULL_SHARE = 0.75  # of the budget: an excess that young collections leave above this takes a full one
_FRUITFUL_SHARE = 0.125  # of the budget: a full collection that frees less makes the next one wait


def is_guarded(rate: int, room: int) -> bool:
    """Whether a guard will collect garbage that comes at `rate` bytes a step before there are `room` bytes of it."""
    return any(budget + rate * every < room for budget, every in list(marks.guards.values()))


def parse_budget(budget: object, every: object) -> int:
    size = parse_bytes(budget) if isinstance(budget, str) else budget
    if isinstance(size, bool) or not isinstance(size, int | float) or not 1 <= size < 1 << 80:
        raise InputError(f'the budget must be a positive number of bytes, or a size such as "512MiB", not {budget!r}')
    if every is not None and (isinstance(every, bool) or not isinstance(every, int) or every < 1):
        raise InputError(f"`every` must be a whole number of steps, 1 or more, not {every!r}")
    return int(size)


class _Excess:
    """What may be garbage on each device: its level above the lowest since the last full collection."""

    def __init__(self, levels: Levels, doubt_seconds: float) -> None:
        """An excess must last `doubt_seconds` to be worth a full collection."""
        self._lowest, self._last = dict(levels), dict(levels)
        self._gains: Levels = {}
        self._doubt_seconds, self._patience = doubt_seconds, 0
        self._full_due = 0.0
        self._low_at = _clock.monotonic()

    def note(self, levels: Levels) -> None:
        self._gains |= {device: max(0, level - self._last.get(device, level)) for device, level in levels.items()}
        self.settle(levels)

    def settle(self, levels: Levels) -> None:
        self._lowest |= {device: min(level, self._lowest.get(device, 0)) for device, level in levels.items()}
        self._last |= levels

    def follow(self, other: "_Excess") -> None:
        self._lowest, self._last, self._gains = dict(other._lowest), dict(other._last), {}
        self.relax()

    def relax(self) -> None:
        self._low_at = _clock.monotonic()

    def is_worth_full_collection(self) -> bool:
        return _clock.monotonic() >= max(self._full_due, self._low_at + self._doubt_seconds)

    def clear(self, fruitful: bool, seconds: float) -> None:
        """Memory that is in use, or leaks in some other way, must not cost a full collection every few steps."""
        self._lowest = dict(self._last)
        self._patience = 0 if fruitful else min(_MOST_PATIENCE, 4 * self._patience + 1)
        self._full_due = _clock.monotonic() + seconds * (self._patience if self._patience > 1 else 0)

    def reaches(self, limit: int) -> bool:
        """Now, or by the next reading."""
        return any(
            level - self._lowest.get(device, 0) + min(self._gains.get(device, 0), limit // 2) >= limit
            for device, level in self._last.items()
        )


class Guard:
    """Active from its creation until `close()`, or the end of its `with` block."""

    def __init__(self, budget: int | str, every: int | None, quiet: bool = False) -> None:
        self._budget, self._every, self._quiet = parse_budget(budget, every), every, quiet
        self.freed = 0  # bytes, on all devices
        self.collections = 0
        self._full_collections, self._seconds = 0, 0.0
        self._meter = Meter(_METER_SHARE, _CHEAP_SECONDS)
        self._meter.refresh()
        # Readings at steps are all from one point of the loop. Others may include a step's activations.
        levels = self._meter.read(forced=True)
        self._at_steps, self._between_steps = _Excess(levels, 0.0), _Excess(levels, _DOUBT_SECONDS)
        self._young_seconds = 0.0
        self._steps, self._stepped_at, self._step_seconds = 0, _clock.monotonic(), 0.0
        self._asked_at: float | None = None  # when the main thread was asked to check, until it does
        self._others_asked = False
        self._closed = False
        self._session = Session(Recorder(), self._on_fault)
        self._session.start([on_step(self._on_step), on_exit(self.close), *([] if every else [Worker(self._tick)])])
        marks.guards[self] = self._budget, every or 0

    def close(self) -> None:
        """Stop guarding, and say on stderr what was freed."""
        if self._closed:
            return
        self._closed = True
        marks.guards.pop(self, None)
        self._session.stop()
        if self.freed and not self._quiet:
            say(f"the guard {self._tally()}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"The guard {self._tally()}"

    def _tally(self) -> str:
        count = f"{self.collections:,} collection{'s' * (self.collections != 1)}"
        cost = f"{self._full_collections:,} full, {self._seconds:.2f} s in all"
        return f"freed {format_bytes(self.freed)} in {count} ({cost})"

    def _on_step(self) -> None:
        now = _clock.monotonic()
        self._steps, self._step_seconds, self._stepped_at = self._steps + 1, now - self._stepped_at, now
        if self._steps % (self._every or 1) == 0:
            self._check(self._at_steps)
            self._between_steps.follow(self._at_steps)
        self._stepped_at = _clock.monotonic()

    def _tick(self) -> float:
        """An evaluation loop or a server makes garbage without steps.

        A collection runs the program's finalizers, so this thread only asks one of the program's to check.
        """
        now = _clock.monotonic()
        quiet = max(_TICK_SECONDS, min(_MAX_QUIET_SECONDS, _QUIET_STEPS * self._step_seconds))
        if now - self._stepped_at < quiet:
            return quiet
        if self._asked_at is None:
            keep_from_compiler(self._answer.__code__)
            self._asked_at = now if _interrupts.call_soon(self._answer) else None
        elif now - self._asked_at > ANSWER_SECONDS and not self._others_asked:  # the main thread is blocked
            keep_from_compiler(self._answer_for_main.__code__)
            self._others_asked = True
            _heap.call_on_program_thread(self._answer_for_main)
        return _TICK_SECONDS

    def _answer(self) -> None:
        self._asked_at = None
        self._check(self._between_steps)

    def _answer_for_main(self) -> None:
        self._others_asked = False
        self._check(self._between_steps)

    def _check(self, excess: _Excess) -> None:
        if not self._closed:
            self._session.run(lambda: self._enforce(excess))

    def _enforce(self, excess: _Excess) -> None:
        self._meter.refresh()
        excess.note(self._meter.read(forced=self._every is not None))
        # With `every`, all ranks collect, so that none waits for another later.
        if not self._every and not excess.reaches(self._budget):
            excess.relax()
        elif not is_capturing_graph():
            self._escalate(excess)

    def _on_fault(self, error: Exception) -> None:
        self.close()
        say(f"a fault in letgo's guard ({describe_fault(error)}). It has stopped; the program goes on.")

    def _escalate(self, excess: _Excess) -> None:
        # The step in progress survives each collection. Kept young, it goes in the next, and needs no full one.
        promote = self._young_seconds > _YOUNG_SECONDS or not _heap.keep_young()
        _, seconds = self._collect(1 if promote else 0, excess)
        self._young_seconds = 0.0 if promote else seconds
        if not excess.reaches(int(self._budget * _FULL_SHARE)):
            excess.relax()
        elif excess.is_worth_full_collection():
            freed, seconds = self._collect(2, excess)
            self._full_collections += 1
            excess.clear(freed >= self._budget * _FRUITFUL_SHARE, seconds)

    def _collect(self, generation: int, excess: _Excess) -> tuple[int, float]:
        before, began = self._meter.read(forced=True), _clock.thread_time()
        gc.collect(generation)
        seconds, after = _clock.thread_time() - began, self._meter.read(forced=True)
        excess.settle(after)
        freed = sum(max(0, before.get(device, 0) - level) for device, level in after.items())
        self.freed, self.collections, self._seconds = self.freed + freed, self.collections + 1, self._seconds + seconds
        return freed, seconds
