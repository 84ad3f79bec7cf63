"""The reports on watched processes. The process, `letgo report` and `analyze` all get them here, so they agree."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from letgo._model.capture import Capture
from letgo._model.report import Limit, Report
from letgo._observe.job.coverage import doubts_about_run
from letgo._pipeline.analysis import Analysis
from letgo._pipeline.job import Examination
from letgo._pipeline.kills import with_kill
from letgo._pipeline.merging import Member, reports_of_runs, with_workers_folded
from letgo._render.limits import limits_for
from letgo._session.explain import culprits_for, explain
from letgo._tracing.sources import with_sources


def explain_process(captures: Sequence[Capture]) -> Report:
    """For one process's captures from any source, oldest first."""
    return conclude(captures) if all(capture.job_state for capture in captures) else explain(captures)


def conclude(captures: Sequence[Capture], judged: Analysis | None = None) -> Report:
    """For captures with a job's state, oldest first."""
    if (conclusion := captures[-1].conclusion) is not None:
        return with_sources(conclusion)
    examination = Examination(captures, judged)
    return with_sources(examination.report(culprits_for(examination.suspects, captures)))


def reports_to_merge(processes: Sequence[tuple[Report, Capture]], outcomes: Iterable[Capture]) -> list[Report]:
    """From each process's report and last capture. Of those that were watched, the ranks of the latest job count."""
    processes = with_workers_folded(processes)
    endings = [outcome.job_state for outcome in outcomes if outcome.job_state]
    for ending in endings:
        processes = with_kill(processes, ending)
    statuses = {ending.job: ending.status for ending in endings}
    runs: dict[str, list[Capture]] = defaultdict(list)
    for _, last in processes:
        if last.job_state:
            runs[last.job_state.job].append(last)
    doubts = {job: limits_for(doubts_about_run(lasts, statuses.get(job))) for job, lasts in runs.items()}
    members = [
        Member(replace(report, limits=(*doubts[last.job_state.job], *report.limits)), last.job_state, last.time)
        for report, last in processes
        if last.job_state
    ]
    return [*(report for report, last in processes if not last.job_state), *reports_of_runs(members, statuses)]


def unwatched_endings(lasts: Sequence[Capture], outcomes: Iterable[Capture]) -> tuple[Limit, ...]:
    """Of commands that failed with no Python process on record, unless a watched job came after them."""
    jobs = {last.job_state.job for last in lasts if last.job_state}
    newest = max((last.time for last in lasts), default=0.0)
    states = (outcome.job_state for outcome in outcomes if outcome.job_state and outcome.time > newest)
    return limits_for(
        doubt for state in states if state.job not in jobs for doubt in doubts_about_run((), state.status)
    )
