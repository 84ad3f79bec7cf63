"""Observations on their way to a report. Tracing comes in between, to find their lines."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from letgo._judge.policy import Policy
from letgo._judge.rules import after_suppression, judge
from letgo._model.judgement import Judged
from letgo._model.observation import Observation
from letgo._model.report import Report, ranked
from letgo._model.suppression import Suppressions
from letgo._model.suspect import Suspect
from letgo._observe.comparison import over_control, with_device_rates
from letgo._observe.lines import Culprits, with_lines
from letgo._render.findings import as_suppressed, describe


@dataclass(frozen=True)
class Analysis:
    base: Report  # all but the findings
    observations: Sequence[Observation]
    policy: Policy
    unit: str = "call"

    @cached_property
    def judged(self) -> list[Judged]:
        return [Judged(seen, judge(seen, self.policy)) for seen in with_device_rates(self.observations)]

    @property
    def suspects(self) -> list[Suspect]:
        return [seen.suspect for seen, _ in in_report_order(self.judged)]

    @property
    def unsettled(self) -> bool:
        """Whether more calls could change the verdict."""
        return any(judgement.unsettled for _, judgement in self.judged)

    def over(self, control: "Analysis") -> "Analysis":
        return replace(self, observations=list(over_control(self.observations, control.observations)))

    def with_lines(self, culprits: Culprits) -> list[Judged]:
        versions = self.base.processes[0].versions if self.base.processes else {}
        return with_lines(self.judged, culprits, versions)

    def report(self, culprits: Culprits) -> Report:
        return report_of(self.base, self.with_lines(culprits), self.unit)


def in_report_order(judged: Iterable[Judged]) -> list[Judged]:
    return sorted(judged, key=lambda each: (not each.is_error, -each.seen.bytes_held))


def report_of(base: Report, judged: Iterable[Judged], unit: str) -> Report:
    ranks = tuple(process.rank for process in base.processes)
    return replace(base, findings=ranked(replace(describe(*each, unit), ranks=ranks) for each in judged))


def suppress(report: Report, suppressions: Suppressions) -> Report:
    """A suppressed finding is still counted, as a note."""
    pairs = ((finding, after_suppression(finding, suppressions)) for finding in report.findings)
    findings = (old if new == old else as_suppressed(new, suppressions.source) for old, new in pairs)
    return replace(report, findings=ranked(findings))
