"""`scope`: what a block allocates and leaves behind."""

from dataclasses import replace

from letgo._capture import _heap
from letgo._capture.process import take_baseline, take_capture
from letgo._judge.policy import Policy
from letgo._model.report import Report
from letgo._pipeline.analysis import suppress
from letgo._session.explain import explain
from letgo._session.project import project_suppressions
from letgo._session.recorder import Sieve, unsifted


class Block:
    """The collector is off from here to `close`, so that the block's cycles are still there to be seen."""

    def __init__(self, strict: bool, sift: Sieve = unsifted) -> None:
        self._sift = sift
        self._policy = Policy(strict=strict)
        self._suppressions = project_suppressions()
        self._baseline, self._census = take_baseline()
        _heap.hold_collector()

    def close(self) -> Report:
        try:
            captures = self._baseline, take_capture("first", 1, self._census)
            report = explain([*map(self._sift, captures)], self._policy, "block")
        finally:
            _heap.release_collector()
        return suppress(replace(report, subject="the block"), self._suppressions)
