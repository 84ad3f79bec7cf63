"""The reports on watched processes. The process, `letgo report` and `analyze` all get them here, so they agree."""

from collections.abc import Iterable, Sequence

from letgo._analysis.captures import Analysis
from letgo._analysis.job.merging import Member, reports_of_runs
from letgo._analysis.job.process import Examination
from letgo._model.capture import Capture
from letgo._model.report import Report
from letgo._tracing.sources import with_sources
from letgo._watch.explain import culprits_for, explain


def explain_process(captures: Sequence[Capture]) -> Report:
    """For one process's captures from any source, oldest first."""
    return conclude(captures) if all(capture.logbook for capture in captures) else explain(captures)


def conclude(captures: Sequence[Capture], judged: Analysis | None = None) -> Report:
    """For captures with logbooks, oldest first."""
    if (conclusion := captures[-1].conclusion) is not None:
        return with_sources(conclusion)
    examination = Examination(captures, judged)
    return with_sources(examination.report(culprits_for(examination.suspects, captures)))


def reports_to_merge(processes: Sequence[tuple[Report, Capture]], outcomes: Iterable[Capture]) -> list[Report]:
    """From each process's report and last capture. Of those that were watched, the ranks of the latest job count."""
    members = [Member(report, last.logbook, last.time) for report, last in processes if last.logbook]
    statuses = {outcome.logbook.job: outcome.logbook.status for outcome in outcomes if outcome.logbook}
    return [*(report for report, last in processes if not last.logbook), *reports_of_runs(members, statuses)]
