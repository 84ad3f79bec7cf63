"""`scope`: what a block allocates and leaves behind."""

from dataclasses import replace

from letgo._capture.process import collector_off
from letgo._judge.policy import Policy
from letgo._model.report import Report
from letgo._pipeline.analysis import suppress
from letgo._session.explain import explain
from letgo._session.project import project_suppressions
from letgo._session.recorder import BASELINE, FIRST, CaptureFilter, Recorder, unfiltered
from letgo._session.session import Session


class Block:
    """The collector is off from here to `close`, so that the block's cycles are still there to be seen."""

    def __init__(self, strict: bool, capture_filter: CaptureFilter = unfiltered) -> None:
        self._filter, self._policy = capture_filter, Policy(strict=strict)
        self._suppressions = project_suppressions()
        self._session = Session(Recorder())
        self._session.capture(BASELINE)
        self._session.start([collector_off()])

    def close(self) -> Report:
        try:
            self._session.steps = 1
            self._session.capture(FIRST)
            report = explain([*map(self._filter, self._session.recorder.captures)], self._policy, "block")
        finally:
            self._session.stop()
        return suppress(replace(report, subject="the block"), self._suppressions)
