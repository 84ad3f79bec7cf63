"""Wipes what pytest has recorded of one call of a test's body, so that the next call starts as the first did."""

import unittest
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import pytest

_CAPTURES = ("capsys", "capsysbinary", "capfd", "capfdbinary", "capteesys")


class _NoSubtests:
    """The first call has reported each subtest."""

    def test(self, msg: object = None, **parameters: object) -> AbstractContextManager[None]:
        return nullcontext()


class PytestStateReset:
    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._fixtures: dict[str, Any] = getattr(item, "funcargs", {})
        self._properties = len(item.user_properties)
        self._warnings = list(self._fixtures.get("recwarn", ()))
        # The body gets its own, since the patches of the other fixtures must stay.
        self._patches = pytest.MonkeyPatch()
        if type(self._fixtures.get("monkeypatch")) is pytest.MonkeyPatch:
            self._fixtures["monkeypatch"] = self._patches
            item.addfinalizer(self._patches.undo)

    @contextmanager
    def wiped(self, first: bool) -> Iterator[None]:
        if "recwarn" in self._fixtures:  # before the first call too, since letgo's collection may have warned
            self._fixtures["recwarn"].list[:] = self._warnings
        with ExitStack() as stack:
            if not first:
                self._patches.undo()
                del self._item.user_properties[self._properties :]
                self._wipe_output()
                self._mute_subtests(stack)
                # Entering it also lets a warning that is shown once be shown again.
                stack.enter_context(warnings.catch_warnings(record="recwarn" not in self._fixtures))
            yield

    def _wipe_output(self) -> None:
        plugins = self._item.config.pluginmanager
        for name in _CAPTURES:
            if name in self._fixtures:
                self._fixtures[name].readouterr()
        if logs := plugins.get_plugin("logging-plugin"):
            logs.caplog_handler.clear()
            logs.report_handler.clear()
        if (output := plugins.get_plugin("capturemanager")) and output.is_globally_capturing():
            output.read_global_capture()

    def _mute_subtests(self, stack: ExitStack) -> None:
        if type(self._fixtures.get("subtests")).__name__.lower() == "subtests":
            self._fixtures["subtests"] = _NoSubtests()
        case = getattr(self._item, "instance", None)
        if isinstance(case, unittest.TestCase) and (outcome := getattr(case, "_outcome", None)):
            stack.enter_context(pytest.MonkeyPatch.context()).setattr(outcome, "result_supports_subtests", False)
