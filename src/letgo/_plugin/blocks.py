"""The `letgo_scope` fixture."""

from types import TracebackType
from typing import Self

import pytest

from letgo._plugin.harness import without_runner
from letgo._plugin.known import known_to
from letgo._report import Report
from letgo._session.scope import Block


class Scope:
    """Like `letgo.scope`, but blind to pytest's references, and a leak fails the test."""

    def __init__(self, config: pytest.Config, test: str, strict: bool = False) -> None:
        self._config, self._test, self._strict = config, test, strict
        self._blocks: list[Block] = []
        self._report: Report | None = None

    def __call__(self, strict: bool = False) -> "Scope":
        return Scope(self._config, self._test, strict)

    def __enter__(self) -> Self:
        self._blocks.append(Block(self._strict, without_runner))
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        __tracebackhide__ = True
        self._report = Report._of(self._blocks.pop().close())
        if error is None:
            known_to(self._config).judge(self._report, self._test)

    @property
    def report(self) -> Report:
        if self._report is None:
            raise RuntimeError(
                "the report is ready once the block has ended: `with letgo_scope() as s:`, then s.report"
            )
        return self._report
