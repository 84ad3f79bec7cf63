"""Prepares the reports of a job's processes for merging: which are ranks, and how the command ended."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from letgo._model.logbook import Logbook
from letgo._model.report import Limit, Report, ranked
from letgo._observe.ranks import rank_of, with_rank

_MAX_NAMED = 16


class Member(NamedTuple):
    report: Report
    log: Logbook
    time: float  # of its last capture


def reports_of_runs(members: Sequence[Member], statuses: Mapping[str, int | None]) -> list[Report]:
    """Each node of a job is a run of its own, with other ranks. Runs with the same ranks are different jobs."""
    runs: dict[str, list[Member]] = defaultdict(list)
    for member in sorted(members, key=lambda member: -member.time):
        runs[member.log.job].append(member)
    reports: list[Report] = []
    taken: set[int] = set()
    sizes: set[int] = set()
    left_out = []
    for job, run in runs.items():
        found = _reports_of_run(run, statuses.get(job))
        ranks, size = set(map(rank_of, found)), max(p.world_size for report in found for p in report.processes)
        if ranks & taken or sizes - {size}:
            left_out.append(job)
        else:
            reports, taken, sizes = reports + found, taken | ranks, {size}
    if not left_out:
        return reports
    message = (
        f"This is the latest run. {len(left_out):,} earlier one{'s were' if left_out[1:] else ' was'} left out: "
        f"to read one, name its folder or its files, such as {left_out[0]}-*."
    )
    return [replace(report, limits=(*report.limits, Limit("earlier_runs", message))) for report in reports]


def _reports_of_run(members: Sequence[Member], status: int | None) -> list[Report]:
    """`status` is the command's, where it is known."""
    members = _without_bystanders(members)
    reports = [_after_failure(member) if status else member.report for member in members]
    if len(reports) > 1 and not any(map(_has_rank, reports)):
        reports = _numbered(reports)
    return reports


def _has_rank(report: Report) -> bool:
    return any(process.world_size or process.rank for process in report.processes)


def _without_bystanders(members: Sequence[Member]) -> Sequence[Member]:
    """Leave out launchers and helpers, which would pass for one of the ranks, unless they have something to say."""
    kept = members
    if any(member.log.steps for member in members):
        stepping = {rank_of(member.report) for member in members if member.log.steps}
        kept = [m for m in members if m.log.steps or (_has_rank(m.report) and rank_of(m.report) not in stepping)]
    elif any(_has_rank(member.report) for member in members):
        kept = [member for member in members if _has_rank(member.report)]
    keys = {member.log.key for member in kept}
    return [m for m in members if m.log.key in keys or m.report.verdict == "fail" or m.log.refusal]


def _after_failure(member: Member) -> Report:
    """Launchers catch a worker's exception and exit, so an OOM that no step followed was not survived."""
    refusal = member.log.refusal
    if refusal is None or member.log.steps > refusal.step:
        return member.report
    findings = (replace(f, severity="error") if f.kind == "oom" else f for f in member.report.findings)
    return replace(member.report, findings=ranked(findings))


def _numbered(reports: Sequence[Report]) -> list[Report]:
    reports = sorted(reports, key=lambda report: (report.processes[0].host, report.processes[0].pid))
    order = sorted(range(len(reports)), key=lambda rank: reports[rank].verdict != "fail")[:_MAX_NAMED]
    names = (f"{rank} is pid {p.pid} on {p.host}" for rank in sorted(order) for p in reports[rank].processes)
    limit = Limit("numbered", f"The processes have no ranks, so they were numbered: {', '.join(names)}.")
    return [with_rank(replace(report, limits=(*report.limits, limit)), rank) for rank, report in enumerate(reports)]
