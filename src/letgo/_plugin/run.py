"""The hooks of a run that watches its tests or has a baseline. Under xdist, workers watch and the controller judges."""

from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import pytest

from letgo._formats.suppressions import read_suppressions
from letgo._model.errors import InputError
from letgo._model.places import short_path
from letgo._model.report import Limit
from letgo._plugin.baseline import extend_baseline
from letgo._plugin.entries import Entry, merged
from letgo._plugin.failures import telling_expected_failures
from letgo._plugin.known import known_to
from letgo._plugin.summary import Row, summary_lines
from letgo._plugin.watcher import Watcher
from letgo._render.terminal import printable


def start(config: pytest.Config) -> None:
    try:
        config.pluginmanager.register(Run(config), "letgo-run")
    except InputError as error:
        raise pytest.UsageError(printable(str(error))) from None


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._known = config, known_to(config)
        self._suppressions = read_suppressions(config.invocation_params.dir)
        self._watcher: Watcher | None = None
        self._watched = False
        self._entries: list[Entry] = []
        self._limits: list[Limit] = []
        self._rows: list[Row] = []
        self._excused = 0
        self._remarks: list[str] = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, None]:
        if self._config.option.letgo and self._watcher is None:
            self._watcher = Watcher(thorough=self._known.updating)
            self._watcher.start()
        if self._watcher:
            self._watcher.before(item.nodeid, judged=item.get_closest_marker("no_leaks") is None)
        yield
        if self._watcher:
            self._watcher.after()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, None]:
        with telling_expected_failures(item, self._watcher.raised) if self._watcher else nullcontext():
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, object, None]:
        yield  # a TestCase's exception is filled in here
        if self._watcher and call.excinfo:
            self._watcher.raised(call.excinfo.value)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {}).get("letgo")
        if output is None:
            message = "A worker crashed, and what its tests had left behind went with it."
            self._limits.append(Limit("worker_crashed", message, inconclusive=True))
            output = {"watched": self._config.option.letgo, "entries": [], "limits": [], "added": {}}
        self._watched |= output["watched"]
        self._entries += map(Entry.from_plain, output["entries"])
        self._limits += (Limit(**limit) for limit in output["limits"])
        self._known.added |= output["added"]

    @pytest.hookimpl(trylast=True)  # after the last fixture's teardown
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._watcher:
            self._watched, (self._entries, self._limits) = True, self._watcher.finish()
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["letgo"] = {
                "watched": self._watched,
                "entries": [entry.to_plain() for entry in self._entries],
                "limits": [asdict(limit) for limit in self._limits],
                "added": self._known.added,
            }
            return
        self._judge()
        leaks = any(finding.severity == "error" for finding, _ in self._rows)
        unwatched = any(limit.inconclusive for limit in self._limits)
        if (not self._update_baseline() or leaks or unwatched) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = list(self._remarks)
        if self._watched:
            limits, full = list(dict.fromkeys(self._limits)), self._config.option.verbose > 0
            lines[:0] = summary_lines(self._rows, self._excused, limits, full, terminalreporter.hasmarkup)
        if lines:
            terminalreporter.section("letgo")
        for line in lines:
            terminalreporter.write_line(line)

    def _judge(self) -> None:
        known = self._known
        for entry in merged(self._entries):
            finding = entry.judged()
            # With other tests, or other workers, such a note may be an error.
            recordable = finding.kind == "cycle" or (len(entry.tests) > 1 and not entry.bounded)
            listed = finding.fingerprint in known.fingerprints or known.fingerprints.issuperset(entry.fingerprints)
            if listed or self._suppressions.covers(finding):
                self._excused += 1
            elif known.updating and recordable:
                known.add(finding, min(entry.tests), entry.fingerprints)
                self._excused += 1
            else:
                self._rows.append((finding, entry.tests))

    def _update_baseline(self) -> bool:
        """Says whether all went well."""
        known = self._known
        if known.updating and known.file:
            try:
                count = extend_baseline(known.file, known.added)
            except InputError as error:
                lines = [f"{name}  # {remark}" for name, remark in sorted(known.added.items())]
                self._remarks += map(printable, [f"{error}. These are the lines that it needs:", *lines])
                return False
            self._remarks.append(printable(f"Added {count:,} to the baseline {short_path(str(known.file))}."))
        return True
