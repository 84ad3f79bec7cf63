"""The hooks of a run that watches its tests or has a baseline. Under xdist, workers watch and the controller judges."""

import pickle
from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pytest

from letgo._model.errors import InputError
from letgo._model.places import short_path
from letgo._model.report import Limit, Report
from letgo._plugin.baseline import Leak, extend_baseline
from letgo._plugin.entries import Entry, merged
from letgo._plugin.failures import telling_expected_failures
from letgo._plugin.files import add_junit_failures, report_files, write_report
from letgo._plugin.known import joined, known_to
from letgo._plugin.selection import selects_every_file
from letgo._plugin.watcher import Watcher
from letgo._render.suite import Row, failures_of, stale_lines, suite_report, summary_lines
from letgo._render.terminal import printable

_CRASHED = Limit("worker_crashed", "A worker crashed, and what its tests had left behind went with it.", True)


@dataclass(frozen=True)
class Results:
    """What one process has found."""

    watched: bool = False
    collected: int = 0  # tests, before any were deselected
    entries: tuple[Entry, ...] = ()
    limits: tuple[Limit, ...] = ()
    added: tuple[Leak, ...] = ()
    met: tuple[str, ...] = ()
    reports: tuple[tuple[str, Report], ...] = ()


def start(config: pytest.Config) -> None:
    try:
        config.pluginmanager.register(Run(config), "letgo-run")
    except InputError as error:
        raise pytest.UsageError(printable(str(error))) from None


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._known = config, known_to(config)
        self._files = report_files(config, self._known.file)
        self._watcher: Watcher | None = None
        self._workers: dict[str, Results] = {}
        self._collected = 0
        self._ran: set[str] = set()
        self._cut_short: set[str] = set()  # tests and files that were skipped or failed
        self._watched = False
        self._rows: list[Row] = []
        self._limits: list[Limit] = []
        self._remarks: list[str] = []

    def pytest_itemcollected(self) -> None:
        self._collected += 1

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._cut_short.add(report.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self._ran.add(report.nodeid)
        if not report.passed:
            self._cut_short.add(report.nodeid)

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
        """xdist calls this twice for a worker that was interrupted, so results are kept by worker."""
        output = getattr(node, "workeroutput", {}).get("letgo")
        crashed = Results(watched=self._config.option.letgo, limits=(_CRASHED,))
        self._workers[node.gateway.id] = crashed if output is None else pickle.loads(output)

    @pytest.hookimpl(trylast=True)  # after the last fixture's teardown
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        known = self._known
        entries, limits = self._watcher.finish() if self._watcher else ([], [])
        found = tuple(entries), tuple(limits), tuple(known.added), tuple(known.met), tuple(known.reports)
        own = Results(self._watcher is not None, self._collected, *found)
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["letgo"] = pickle.dumps(own)  # for the controller that started this worker
            return
        for worker in self._workers.values():
            known.added += worker.added
            known.met.update(worker.met)
            known.reports += worker.reports
        if not self._conclude([own, *self._workers.values()]) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = list(self._remarks)
        if self._watched:
            lines += summary_lines(
                self._rows, self._limits, self._config.option.verbose > 0, terminalreporter.hasmarkup
            )
        if lines:
            terminalreporter.section("letgo")
        for line in lines:
            terminalreporter.write_line(line)

    def _conclude(self, results: list[Results]) -> bool:
        """Judge the suite and write the files. Says whether the run may pass."""
        known = self._known
        self._watched = any(result.watched for result in results)
        self._limits = list(dict.fromkeys(limit for result in results for limit in result.limits))
        for entry in merged(entry for result in results for entry in result.entries):
            self._rows.append(Row(*known.judge_entry(entry), entry.tests))
        stale = self._stale(max(result.collected for result in results))
        self._remarks += stale
        failures = failures_of(self._rows, self._limits) | self._update_baseline()
        for file in self._files:
            report = suite_report(self._rows, known.reports, self._limits, stale, len(self._ran), self._watched)
            try:
                write_report(file, report)
            except InputError as error:
                failures["report"] = printable(str(error))
                self._remarks.append(failures["report"])
        add_junit_failures(self._config, failures)
        return not failures

    def _stale(self, collected: int) -> list[str]:
        """A leak that no finding met may be in a test that did not run, so this needs them all."""
        leaks, suppressions = self._known.stale(self._watched)
        missed = any(limit.inconclusive or limit.code == "tests_collect" for limit in self._limits)
        if missed or not (leaks or suppressions) or not 0 < collected <= len(self._ran):
            return []
        if not selects_every_file(self._config):
            return []
        baseline, settings = short_path(str(self._known.file)), self._known.suppressions.source
        entries = [f"{' '.join(leak.fingerprints)}  {leak.remark}".strip() for leak in leaks]
        return stale_lines(entries, baseline, suppressions, settings, len(self._cut_short))

    def _update_baseline(self) -> dict[str, str]:
        """Gives the failure, if there is one."""
        known = self._known
        if known.updating and known.file:
            leaks = joined(known.added)
            try:
                extend_baseline(known.file, leaks)
            except InputError as error:
                lines = [printable(f"{error}. These are the lines that it needs:"), *sorted(map(str, leaks))]
                self._remarks += lines
                return {"baseline": "\n".join(lines)}
            self._remarks.append(printable(f"Added {len(leaks):,} to the baseline {short_path(str(known.file))}."))
        return {}
