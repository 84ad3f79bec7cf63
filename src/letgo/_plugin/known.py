"""The leaks that this run of pytest lets pass, and those that it is to add to the baseline."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import pytest

from letgo._formats.suppressions import read_suppressions
from letgo._model.errors import InputError
from letgo._model.places import library_of, short_path
from letgo._model.report import Culprit, Finding, Report, ranked
from letgo._model.suppression import Suppressions
from letgo._pipeline.analysis import suppress
from letgo._plugin.baseline import Leak, read_baseline
from letgo._plugin.entries import Entry
from letgo._render.findings.suites import Sizes, over_baseline
from letgo._render.text import render_text

MAX_RATIO_EACH = 2  # of a test's bytes to the baseline's: a change of dtype or padding stays within it
MAX_RATIO_TOTAL = 4  # of all tests' bytes to the baseline's: the suite may gain tests that meet the same leak


class Known:
    def __init__(self, config: pytest.Config) -> None:
        self.file = _baseline_file(config)
        self.updating: bool = config.option.letgo_update_baseline
        if self.updating and self.file is None:
            raise InputError("--letgo-update-baseline needs --letgo-baseline=FILE, or letgo_baseline in the settings")
        if self.updating and self.file and not self.file.parent.is_dir():
            raise InputError(f"no such folder for the baseline: {self.file.parent}")
        absent = self.file is None or (self.updating and not self.file.exists())
        self.leaks = [] if absent or self.file is None else read_baseline(self.file)
        self.suppressions = read_suppressions(config.invocation_params.dir)
        self.added: list[Leak] = []
        self.met: set[str] = set()  # the fingerprints of this run's findings, and the suppressions that applied
        self.reports: list[tuple[str, Report]] = []  # of `no_leaks` and `letgo_scope`, each with its test

    def judge(self, report: Report, test: str) -> None:
        """Fail the test, with the text report, unless its leaks are all known."""
        findings = []
        for finding in report.findings:
            leak = Leak((finding.fingerprint,), finding.bytes_per_call or finding.bytes_held)
            findings.append(
                self._compared(finding, leak, _observed_writers(finding), test, finding.severity == "error")
            )
        report = replace(report, findings=ranked(findings))
        self.reports.append((test, Report(report.findings, limits=report.limits)))
        if report.verdict != "pass":
            pytest.fail(render_text(report), pytrace=False)

    def judge_entry(self, entry: Entry) -> tuple[Finding, bool]:
        """The finding for the whole suite, and whether it is known."""
        finding = entry.finding()
        listed = any(finding.fingerprint in leak.fingerprints for leak in self.leaks)
        self.met.update(entry.fingerprints)
        if self.suppressions.covers(finding):
            self.met.update([finding.fingerprint, *self.suppressions.matching(finding)])
            return suppress(Report((finding,)), self.suppressions).findings[0], True
        sizes = entry.tests.values()
        leak = Leak((finding.fingerprint,) if listed else entry.fingerprints, max(sizes), sum(sizes))
        # With other tests, or other workers, such a note may be an error.
        recordable = finding.kind == "cycle" or (len(entry.tests) > 1 and not entry.bounded)
        judged = self._compared(finding, leak, entry.writers, min(entry.tests), recordable)
        return judged, judged.severity == "note" and self._lists(leak)

    def stale(self, watched: bool) -> tuple[list[Leak], list[str]]:
        """The entries and suppressions that no finding met. Only a `watched` run looks for all of them."""
        unmet = (leak for leak in self.leaks if self.met.isdisjoint(leak.fingerprints))
        suppressions = (*sorted(self.suppressions.fingerprints), *self.suppressions.files) if watched else ()
        leaks = [leak for leak in unmet if watched or (leak.lines is not None and not leak.total)]
        return leaks, [entry for entry in suppressions if entry not in self.met]

    def _lists(self, leak: Leak) -> bool:
        return {name for each in self.leaks + self.added for name in each.fingerprints}.issuperset(leak.fingerprints)

    def _compared(self, finding: Finding, leak: Leak, writers: Sequence[Culprit], test: str, record: bool) -> Finding:
        """An error becomes a note if the baseline allows for it. If it lists less than this, the finding says so."""
        self.met.update([finding.fingerprint, *self.suppressions.matching(finding)])
        lines = _digests(writers)
        leak = replace(leak, lines=tuple(sorted(lines)), remark=f"{test}: {finding.summary}")
        allowed = _allowance(self.leaks, leak.fingerprints)
        excess = _excess(leak, allowed, lines) if allowed else None
        if self.updating and record:
            if not allowed or excess or allowed.lines is None or (leak.total and not allowed.total):
                self.added.append(leak)
        elif not allowed or finding.severity != "error":
            return finding
        elif excess:
            return over_baseline(finding, *excess)
        baseline = Suppressions(frozenset({finding.fingerprint}), source=short_path(str(self.file)))
        return suppress(Report((finding,)), baseline).findings[0]


def joined(leaks: Iterable[Leak]) -> list[Leak]:
    """One entry for each cause, which allows for all that were seen of it."""
    causes: dict[tuple[str, ...], Leak] = {}
    for leak in sorted(leaks, key=lambda leak: leak.remark):
        first = causes.setdefault(leak.fingerprints, leak)
        lines = tuple(sorted({*(first.lines or ()), *(leak.lines or ())}))
        each, total = max(first.each, leak.each), max(first.total, leak.total)
        causes[leak.fingerprints] = replace(first, each=each, total=total, lines=lines)
    return list(causes.values())


def _allowance(baseline: Sequence[Leak], fingerprints: tuple[str, ...]) -> Leak | None:
    """What the baseline has for a leak, if it lists every part. Cycles that a test ties together add up."""
    parts = [[leak for leak in baseline if name in leak.fingerprints] for name in fingerprints]
    if not all(parts):
        return None
    each, total = (
        sum(map(size, largest)) if all(map(size, largest)) else 0
        for size in (attrgetter("each"), attrgetter("total"))
        for largest in [{max(part, key=size) for part in parts}]
    )
    recorded = [leak.lines for part in parts for leak in part if leak.lines is not None]
    return Leak(fingerprints, each, total, sum(recorded, ()) if recorded else None)


def _excess(
    leak: Leak, allowed: Leak, lines: dict[str, Culprit]
) -> tuple[Sizes | None, Sizes | None, list[Culprit]] | None:
    """Where a leak goes beyond its entry, if it does: for one test, for all, and by which lines."""
    each = (allowed.each, leak.each) if leak.each > MAX_RATIO_EACH * allowed.each > 0 else None
    total = (allowed.total, leak.total) if leak.total > MAX_RATIO_TOTAL * allowed.total > 0 else None
    new = [line for digest, line in lines.items() if allowed.lines is not None and digest not in allowed.lines]
    return (each, total, new) if each or total or new else None


def _observed_writers(finding: Finding) -> list[Culprit]:
    """The lines that were seen to add to a holder, without those that only call into the holder's library."""
    seen = [culprit for culprit in finding.culprits if culprit.evidence == "observed" and finding.kind == "growth"]
    return [culprit for culprit in seen if library_of(culprit.file) == library_of(seen[0].file)]


def _digests(lines: Iterable[Culprit]) -> dict[str, Culprit]:
    """A name for each line that stays when the line moves."""
    digests, twins = {}, Counter[str]()
    for line in sorted(lines, key=lambda line: (line.file, line.line)):
        name = f"{os.path.basename(line.file)} {line.function} {''.join(line.source.partition('  #')[0].split())}"
        twins[name] += 1
        digests[hashlib.sha256(f"{name} {twins[name]}".encode(errors="replace")).hexdigest()[:8]] = line
    return digests


_KNOWN = pytest.StashKey[Known]()


def known_to(config: pytest.Config) -> Known:
    if _KNOWN not in config.stash:
        config.stash[_KNOWN] = Known(config)
    return config.stash[_KNOWN]


def _baseline_file(config: pytest.Config) -> Path | None:
    if named := config.option.letgo_baseline:
        return config.invocation_params.dir / Path(named).expanduser()
    if named := config.getini("letgo_baseline").strip().strip("\"'"):
        return Path(config.inipath.parent if config.inipath else config.rootpath, named)
    return None
