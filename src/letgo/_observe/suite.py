"""Takes a suite's tests for the steps of a loop, so that what they leave is judged as in any other mode."""

from collections.abc import Collection
from dataclasses import replace

from letgo._judge.policy import INTERVALS
from letgo._model.facts import LeftByTests
from letgo._model.observation import Observation
from letgo._model.series import Trend


def over_tests(example: Observation, sizes: Collection[int], processes: int, bounded: bool) -> Observation:
    """The cause of `example` in the whole suite. `sizes` has the bytes that each test left, in that many processes."""
    total, tests = sum(sizes), len(sizes)
    recurs = tests > processes  # a lazy import leaks once in each process
    grows = recurs and (example.holder == "cycle" or keeps_growing(tests, bounded))
    # Tests differ, so the report gives the total and no rate.
    trend = Trend("lasting", round(total / tests), counted=False) if grows else Trend()
    freed = example.bytes_freed
    if freed and freed >= example.bytes_held:  # the cut was checked on the example, and freed it all
        freed = total
    return replace(example, bytes_held=total, trend=trend).with_freed(freed).with_facts(LeftByTests(tests, max(sizes)))


def keeps_growing(tests: int, bounded: bool) -> bool:
    """Of a holder that this many tests added to. With fewer, it may be a slot for the last batch."""
    return tests >= INTERVALS and not bounded
