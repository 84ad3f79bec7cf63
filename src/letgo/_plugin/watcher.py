"""`--letgo`: watches the tests of one process.

A capture costs as much as many tests. So the collector is held back, objects are stamped with the test that makes them,
and a few captures tell who holds them: one before each collection, for the cycles, and one at the end.
"""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from letgo._capture import _heap
from letgo._capture.backends.registry import active_backends
from letgo._graph.index import GraphIndex
from letgo._graph.reachability import Reachability
from letgo._model._clock import monotonic
from letgo._model.report import Limit
from letgo._model.units import KIB, MIB
from letgo._observe.heap.origins import with_origins
from letgo._plugin.births import NOBODY, Key, key_of, makers_of, with_bulks_dated
from letgo._plugin.entries import Entry, entries_of
from letgo._plugin.failures import Failures
from letgo._plugin.gauge import Gauge
from letgo._plugin.harness import without_runner
from letgo._plugin.leftovers import Leftover, in_cycles, still_held
from letgo._session.budget import TimeBudget
from letgo._session.gc_deferral import GcDeferral
from letgo._session.hooks import on_collection
from letgo._session.recorder import BASELINE, Recorder
from letgo._session.session import Session

MAX_RISE = 256 * MIB  # on any device, between collections
_PERIOD = 180.0  # seconds; garbage may hold files and threads too
_SUSPECT_RISE = 256 * KIB  # a test that leaves this much may have made arrays that the collector does not track
_FREE_SECONDS, _SHARE = 1.0, 0.02  # for captures: of CPU at first, then of the suite's time
_MOST_WORTH = 3  # a capture that serves several tests may take up to this many times that budget
_MISSED = Limit(
    "tests_collect",
    "The tests ran the collector too often for letgo to look before each time, so some cycles may have gone unseen. "
    "Run fewer tests at once to see them all.",
)


class _Mark:
    """The collector's young list is in order of birth: what follows this object was made after it."""


def _has_young_arrays() -> bool:
    return any(_heap.newborn(_Mark, kind) for backend in active_backends() for kind in backend.owner_types)


@contextmanager
def _stamping() -> Iterator[None]:
    """A trigger: while it is installed, new objects bear the last stamp that was set."""
    _heap.set_stamp(NOBODY)
    try:
        yield
    finally:
        _heap.set_stamp(None)


class Watcher:
    def __init__(self, thorough: bool) -> None:
        """If `thorough`, it looks before every collection, at any cost: what a baseline lacks fails a later run."""
        self._thorough = thorough
        self._tests = [""]  # by number
        self._running = NOBODY
        self._old: set[Key] = set()
        self._session = Session(Recorder(keeps=False), self._on_fault)
        self._found: dict[str, Leftover] = {}
        self._limits: dict[str, Limit] = {}
        self._busy = False
        self._pending = False  # a finished test may have left garbage that no capture has seen
        self._waiting = 0  # those of them that ended with new arrays
        self._aged = False  # the running test had arrays at a collection, after which they no longer look new
        self._mark, self._rise = _Mark(), 0
        self._deferral = GcDeferral()
        self._budget = TimeBudget(math.inf if thorough else _FREE_SECONDS, _SHARE, saves_up=True)
        self._looked = monotonic()
        self._gauge, self._failures = Gauge(), Failures()

    def start(self) -> None:
        with self._working():
            self._session.start([self._deferral, _stamping(), on_collection(self._on_collection)])
            baseline = self._session.capture(BASELINE)
            self._old = {key_of(node) for node in baseline.graph.nodes if node.label.role == "buffer"}

    def before(self, test: str, judged: bool = True) -> None:
        """A test that is not `judged` has a verdict of its own, and must not be disturbed."""
        with self._working():
            if not judged and self._pending:
                self._look()
            self._running, self._mark = len(self._tests) if judged else NOBODY, _Mark()
            self._tests.append(test)
            self._deferral.renew()

    def raised(self, error: BaseException) -> None:
        """The running test, or one of its fixtures, has failed or been skipped."""
        with self._working():
            self._failures.add(error, self._running)

    def after(self) -> None:
        with self._working():
            judged, self._running = self._running != NOBODY, NOBODY
            if self._has_risen() or (self._waiting < _MOST_WORTH and _has_young_arrays()):
                self._waiting += judged
            self._pending |= judged and (self._thorough or self._aged or self._waiting > 0)
            self._aged = False
            if self._rise > MAX_RISE:
                self._collect()
            elif monotonic() - self._looked > _PERIOD and self._budget.allows():
                with self._budget.spending():
                    self._collect()

    def finish(self) -> tuple[list[Entry], list[Limit]]:
        """Call it once every fixture is torn down."""
        entries: list[Entry] = []
        with self._working():
            self._look(last=True)
            entries = entries_of(list(self._found.values()), self._tests)
        self._session.stop()
        return entries, list(self._limits.values())

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        """A collection that a test runs would free the garbage of those before it."""
        harmless = self._deferral.disarms(phase, info["generation"])
        if self._busy or self._running == NOBODY:
            return
        with self._working():
            if phase == "start":
                self._aged = self._aged or _has_young_arrays() or (not harmless and self._has_risen())
                if self._pending and not harmless:
                    self._look_if_affordable()
            elif not harmless:  # what it freed must not hide what the test goes on to leave
                self._rise = self._gauge.rise()

    def _look_if_affordable(self) -> None:
        if self._budget.allows(worth=min(self._waiting, _MOST_WORTH) or 1):
            with self._budget.spending():
                self._look()
        else:
            self._pending, self._waiting, self._limits[_MISSED.code] = False, 0, _MISSED

    def _has_risen(self) -> bool:
        """Since the last reading, which this one replaces."""
        before, self._rise = self._rise, self._gauge.rise()
        return self._rise - before >= _SUSPECT_RISE

    def _look(self, last: bool = False) -> None:
        capture = self._session.capture("manual")
        capture, of_bulks = with_bulks_dated(capture) if last else (capture, {})
        reach = Reachability(GraphIndex(capture.graph))
        # What the running test has dropped, it has not left behind yet.
        makers = {key: test for key, test in makers_of(reach, self._old).items() if test != self._running}
        makers |= of_bulks
        failed = self._failures.frames_in(capture.graph)
        self._limits |= {limit.code: limit for limit in capture.limits}
        self._pending, self._waiting, self._looked = False, 0, monotonic()
        if not makers or not (last or reach.garbage):
            return
        capture = without_runner(capture, reach=reach, failed=failed)
        reach = Reachability(GraphIndex(capture.graph))
        for leftover in (*in_cycles(reach, makers), *(still_held(reach, makers) if last else ())):
            leftover = replace(leftover, seen=with_origins([leftover.seen], [capture])[0])
            name = leftover.seen.fingerprint
            self._found[name] = self._found.get(name, leftover).joined(leftover)

    def _collect(self) -> None:
        self._look()
        gc.collect()
        self._gauge.reset()
        self._rise = 0

    @contextmanager
    def _working(self) -> Iterator[None]:
        """What is made in the block belongs to no test."""
        self._busy = True
        try:
            with self._session.shielded():
                _heap.set_stamp(NOBODY)
                yield
                _heap.set_stamp(self._running)
        finally:
            self._busy = False

    def _on_fault(self, error: Exception) -> None:
        """The tests go on, but the run does not pass."""
        message = f"letgo failed with {error!r}, so leaks may have gone unseen. Please report it."
        self._limits["fault"] = Limit("fault", message, inconclusive=True)
