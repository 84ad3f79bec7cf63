"""`letgo bisect`: checks a function on versions from a history, and finds where its verdict changes."""

from dataclasses import dataclass, field
from typing import Any, Literal

from letgo._model.report import Limit, Verdict
from letgo._versions.history import History
from letgo._versions.process import Status, Unusable
from letgo._versions.search import every_change, one_change
from letgo._versions.workload import Workload

WORDS = {"pass": "clean", "fail": "leaks", "skipped": "skipped"}


@dataclass(frozen=True)
class Checked:
    version: str
    label: str
    verdict: Literal["pass", "fail", "skipped"]
    reason: str = ""  # the largest leak's headline, or why it was skipped
    errors: list[dict[str, Any]] = field(default_factory=list)  # findings, as in the JSON report


@dataclass(frozen=True)
class Change:
    before: Checked
    after: Checked
    skipped: tuple[Checked, ...]  # between the two: the change may be in any of them
    report: str  # the text report of the side that leaks, if it was asked for and no earlier change has it

    @property
    def leaking(self) -> Checked:
        return self.after if self.after.verdict == "fail" else self.before


@dataclass(frozen=True)
class Bisection:
    changes: tuple[Change, ...]
    checked: tuple[Checked, ...]  # oldest first
    untried: int
    limits: tuple[Limit, ...]

    @property
    def verdict(self) -> Verdict:
        if self.changes:
            return "pass"
        return "fail" if sum(each.verdict != "skipped" for each in self.checked) > 1 else "inconclusive"


class Bisector:
    def __init__(self, workload: Workload, history: History, status: Status, log: Status) -> None:
        self._workload, self._history, self._status, self._log = workload, history, status, log
        self._explained: set[frozenset[str]] = set()
        self._order = list(history.versions)
        self._checked: dict[str, Checked] = {}
        self._limits: dict[Limit, None] = {}

    def run(self, every: bool, with_text: bool) -> Bisection:
        pairs = (every_change if every else one_change)(self._history.versions, self._leaks)
        changes = tuple(self._change(*self._narrow(*pair), with_text) for pair in pairs)
        checked = tuple(self._checked[version] for version in self._order if version in self._checked)
        return Bisection(changes, checked, len(self._order) - len(checked), tuple(self._limits))

    def _narrow(self, before: str, after: str) -> tuple[str, str]:
        """Follow a change into the branch that was merged, as long as that branch shows the same change."""
        while branch := self._history.branch(before, after):
            place = self._order.index(after)
            self._order[place:place] = [version for version in branch if version not in self._order]
            if (self._leaks(branch[0]), self._leaks(branch[-1])) != (self._leaks(before), self._leaks(after)):
                break
            [(before, after)] = one_change(branch, self._leaks)
        return before, after

    def _change(self, before: str, after: str, with_text: bool) -> Change:
        between = self._order[self._order.index(before) + 1 : self._order.index(after)]
        tried = [self._checked[version] for version in between if version in self._checked]
        skipped = tuple(each for each in tried if each.verdict == "skipped")
        leaking = self._checked[after if self._leaks(after) else before]
        return Change(self._checked[before], self._checked[after], skipped, self._text(leaking) if with_text else "")

    def _text(self, leaking: Checked) -> str:
        causes = frozenset(finding["fingerprint"] for finding in leaking.errors)
        if causes in self._explained:
            return ""
        self._explained.add(causes)
        message = f"explaining the leak in {leaking.label}"
        try:
            return self._workload.text_report(self._history.overlay(leaking.version), lambda: self._status(message))
        except Unusable:
            return leaking.reason  # the search's result is worth more than its illustration

    def _leaks(self, version: str) -> bool | None:
        if version not in self._checked:
            self._checked[version] = checked = self._check(version)
            self._log(f"{checked.label}: {WORDS[checked.verdict]}")
        return {"fail": True, "pass": False, "skipped": None}[self._checked[version].verdict]

    def _check(self, version: str) -> Checked:
        label = self._history.label(version)
        message = f"checking {label} ({len(self._checked)} done, {len(self._order)} in the range)"
        try:
            overlay = self._history.overlay(version)
            self._limits |= dict.fromkeys(overlay.limits)
            report = self._workload.report(overlay, lambda: self._status(message))
        except Unusable as error:
            return Checked(version, label, "skipped", str(error))
        if report["verdict"] == "inconclusive":
            reasons = "; ".join(limit["message"] for limit in report["limits"])
            return Checked(version, label, "skipped", f"inconclusive: {reasons}")
        errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
        return Checked(version, label, report["verdict"], errors[0]["summary"] if errors else "", errors)
