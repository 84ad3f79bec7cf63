"""`--letgo`: watches the tests of one process.

A capture costs as much as many tests. So the collector is held back, each test only notes the objects that it made,
and a few captures tell who holds them: one before each collection, for the cycles, and one at the end.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter

from letgo._analysis.links import Links
from letgo._analysis.origins import with_origins
from letgo._analysis.reach import Reach
from letgo._capture.process import collector_off, take_baseline, take_capture
from letgo._model.report import Limit
from letgo._model.units import KIB, MIB
from letgo._plugin.allowance import Allowance
from letgo._plugin.births import Births
from letgo._plugin.entries import Entry, entries_of
from letgo._plugin.gauge import Gauge
from letgo._plugin.harness import sift
from letgo._plugin.leftovers import Leftover, in_cycles, still_held

MAX_RISE = 256 * MIB  # on any device, between collections
MAX_OBJECTS = 2_000_000
_PERIOD = 60.0  # seconds; garbage may hold files and threads too
_SUSPECT_RISE, _UNTRACKED_RISE = 256 * KIB, MIB


class Watcher:
    def __init__(self) -> None:
        self._tests: list[str] = []
        self._unjudged: set[int] = set()
        self._running = False
        self._births = Births()
        self._found: dict[str, Leftover] = {}
        self._limits: dict[str, Limit] = {}
        self._busy = False
        self._pending = False  # a finished test may have left garbage that no capture has seen
        self._census: object = None
        self._thresholds = gc.get_threshold()
        self._missed = False
        self._allowance, self._looked = Allowance(seconds=1.0, share=0.02), perf_counter()
        self._gauge = Gauge()
        self._floor = self._gauge.levels  # after the last collection

    def start(self) -> None:
        with self._working():
            baseline, self._census = take_baseline()
            self._births.date(Reach(Links(baseline.graph)))
            del baseline
            self._collect()
            gc.callbacks.append(self._on_collection)

    def before(self, test: str, judged: bool = True) -> None:
        """A test that is not `judged` has a verdict of its own, and must not be disturbed."""
        with self._working():
            if not judged:
                self._unjudged.add(len(self._tests))
                self._weigh()
                if self._pending:
                    self._look()
            self._tests.append(test)
            # Not gc.disable(): tests read and reset that switch, and one that waits for a collection still gets it.
            gc.set_threshold(MAX_OBJECTS)
            self._births.skip()
            self._running = judged

    def after(self) -> None:
        with self._working():
            judged, self._running = self._running, False
            has_arrays = self._births.note(len(self._tests) - 1)
            self._pending |= has_arrays
            rise = self._weigh() if self._gauge.due or not judged else 0
            risen = max(used - self._floor.get(device, 0) for device, used in self._gauge.levels.items())
            # Only an early capture tells for certain whose untracked array it is.
            wanted = (rise >= _UNTRACKED_RISE and not has_arrays) or perf_counter() - self._looked > _PERIOD
            if risen > MAX_RISE or self._births.count > MAX_OBJECTS:
                self._look()
                self._collect()
            elif wanted and self._allowance.open:
                with self._allowance.spending():
                    self._look()
                    self._collect()

    def finish(self) -> tuple[list[Entry], list[Limit]]:
        """Call it once every fixture is torn down."""
        entries: list[Entry] = []
        if self._on_collection in gc.callbacks:
            gc.callbacks.remove(self._on_collection)
        with self._working():
            self._look(last=True)
            entries = entries_of(list(self._found.values()), self._tests)
        gc.set_threshold(*self._thresholds)
        if self._missed:
            message = (
                "The tests ran the collector too often for letgo to look before each time, so some cycles may have "
                "gone unseen. Run fewer tests at once to see them all."
            )
            self._limits["tests_collect"] = Limit("tests_collect", message)
        return entries, list(self._limits.values())

    def _weigh(self) -> int:
        """The most by which a device has risen since it was last read."""
        tests, rises = self._gauge.rises(len(self._tests) - 1, final=not self._running)
        self._births.note_rises(tests, rises)
        self._pending |= not self._running and max(rises.values()) >= _SUSPECT_RISE
        return max(rises.values())

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        """A collection that a test runs would free the garbage of those before it, and empty the young list."""
        if phase != "start" or self._busy or not self._running:
            return
        with self._working():
            self._births.note(len(self._tests) - 1)
            if self._pending and self._allowance.open:
                with self._allowance.spending():
                    self._look()
            self._missed |= self._pending
            self._pending = False

    def _look(self, last: bool = False) -> None:
        self._weigh()
        capture = take_capture(since=self._census)
        reach = Reach(Links(capture.graph))
        # What the running test has dropped, it has not left behind yet.
        ignored = self._unjudged | {len(self._tests) - 1} if self._running else self._unjudged
        makers = {key: tests for key, tests in self._births.date(reach).items() if tests[-1] not in ignored}
        self._limits |= {limit.code: limit for limit in capture.limits}
        self._pending, self._looked = False, perf_counter()
        if not makers or not (last or reach.garbage):
            return
        capture = sift(capture, reach=reach)
        reach = Reach(Links(capture.graph))
        for leftover in (*in_cycles(reach, makers), *(still_held(reach, makers) if last else ())):
            leftover = replace(leftover, lead=with_origins([leftover.lead], [capture])[0])
            name = leftover.lead.finding.fingerprint
            self._found[name] = self._found.get(name, leftover).joined(leftover)

    def _collect(self) -> None:
        gc.collect()
        self._gauge.reset()
        self._floor = self._gauge.levels

    @contextmanager
    def _working(self) -> Iterator[None]:
        """If letgo fails, the tests go on, but the run does not pass."""
        self._busy = True
        try:
            with collector_off():
                yield
        except Exception as error:
            message = f"letgo failed with {error!r}, so leaks may have gone unseen. Please report it."
            self._limits["fault"] = Limit("fault", message, inconclusive=True)
        finally:
            self._busy = False
