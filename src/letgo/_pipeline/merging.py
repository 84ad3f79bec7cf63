"""Prepares the reports of a job's processes for merging: which are ranks, and how the command ended."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from letgo._judge.policy import MIN_NOTED_COPY_BYTES
from letgo._judge.rules import after_failed_command
from letgo._model.capture import Capture
from letgo._model.job_state import BATCH, JobState
from letgo._model.report import Report, ranked
from letgo._pipeline.ranks import rank_of, with_rank
from letgo._render.ranks import earlier_runs, numbered

_MAX_NAMED = 16


class Member(NamedTuple):
    report: Report
    state: JobState
    time: float  # of its last capture

    @property
    def place(self) -> tuple[int, int]:
        process = self.report.processes[0]
        return process.rank, process.world_size


def with_workers_folded(processes: Sequence[tuple[Report, Capture]]) -> list[tuple[Report, Capture]]:
    """What a loader's workers found is their parent's. They are no ranks, and end without a closing record."""
    folded = [(report, last) for report, last in processes if not (last.job_state and last.job_state.loader)]
    places = {
        (last.job_state.job, last.process.host, last.process.pid): at
        for at, (_, last) in enumerate(folded)
        if last.job_state
    }
    for report, last in processes:
        if not (state := last.job_state) or not state.loader:
            continue
        at = places.get((state.job, last.process.host, state.loader.parent))
        if at is None:
            folded.append((report, last))
            continue
        parent, parents_last = folded[at]
        notable = (one for one in report.findings if one.bytes_held >= MIN_NOTED_COPY_BYTES or one.severity == "error")
        # Of the workers of several epochs, the worst stands for all.
        found = ranked([*(one for one in parent.findings if one.unit == BATCH), *notable])
        worst = {finding.fingerprint: finding for finding in reversed(found)}
        findings = ranked([*(one for one in parent.findings if one.unit != BATCH), *worst.values()])
        folded[at] = replace(parent, findings=findings), parents_last
    return folded


def reports_of_runs(members: Sequence[Member], statuses: Mapping[str, int | None]) -> list[Report]:
    """Each node of a job is a run of its own. Runs are left out only if a later job took their place."""
    kept: list[Member] = []
    left_out: list[str] = []
    for wave in _waves([_without_launchers_rank(run) for run in _runs(members)]):
        found = _without_bystanders(wave)
        ranks = {member.place[0] for member in kept}
        if kept and (_world_size(found) != _world_size(kept) or any(member.place[0] in ranks for member in found)):
            left_out += dict.fromkeys(member.state.job for member in wave)
        else:  # the nodes' clocks may differ
            kept += found
    reports = _numbered([_after_failure(m) if statuses.get(m.state.job) else m.report for m in kept], _world_size(kept))
    if not left_out:
        return reports
    return [replace(report, limits=(*report.limits, earlier_runs(left_out))) for report in reports]


def _runs(members: Sequence[Member]) -> list[list[Member]]:
    """The one that ended last comes first, as does its last process."""
    runs: dict[str, list[Member]] = defaultdict(list)
    for member in sorted(members, key=lambda member: -member.time):
        runs[member.state.job].append(member)
    return list(runs.values())


def _waves(runs: Sequence[Sequence[Member]]) -> list[list[Member]]:
    """Joins the runs that overlap in time."""
    waves: list[list[Member]] = []
    began = math.inf
    for run in runs:
        if run[0].time < began:
            waves.append([])
        waves[-1] += run
        began = min(began, *(member.state.began or member.time for member in run))
    return waves


def _without_launchers_rank(run: Sequence[Member]) -> list[Member]:
    """Under srun, torchrun's agent has a rank too. Its workers inherit that, and have their own."""
    outer = {place for member in run for place in member.report.processes[0].outer_places}
    return [_unranked(member) if member.place in outer and not member.state.steps else member for member in run]


def _unranked(member: Member) -> Member:
    processes = tuple(replace(process, rank=0, world_size=0) for process in member.report.processes)
    return member._replace(report=replace(member.report, processes=processes))


def _world_size(members: Sequence[Member]) -> int:
    stepping = [member for member in members if member.state.steps]
    return max((max(member.place[1], 1) for member in stepping or members), default=1)


def _without_bystanders(members: Sequence[Member]) -> list[Member]:
    """Leave out launchers and helpers, which would pass for one of the ranks, unless they have something to say."""
    size = _world_size(members)
    members = [m if m.state.steps or max(m.place[1], 1) == size else _unranked(m) for m in members]
    stepping = {member.place for member in members if member.state.steps}
    if not stepping and not any(any(member.place) for member in members):
        return list(members)

    def takes_part(member: Member) -> bool:
        is_rank = any(member.place) and member.place not in stepping
        return bool(member.state.steps or is_rank or member.report.findings or member.state.oom_event)

    heard = {member.state.job for member in members if takes_part(member)}  # a launcher may be all that a node left
    return [member for member in members if takes_part(member) or member.state.job not in heard]


def _after_failure(member: Member) -> Report:
    oom_event = member.state.oom_event
    if oom_event is None or member.state.steps > oom_event.step:
        return member.report
    return replace(member.report, findings=ranked(map(after_failed_command, member.report.findings)))


def _numbered(reports: Sequence[Report], world_size: int) -> list[Report]:
    """A process with no rank gets a number that no rank has, so that it stands in for none."""
    placed: list[Report] = []
    others: list[Report] = []
    for report in reports:
        (placed if rank_of(report) or report.processes[0].world_size > 1 else others).append(report)
    if not reports[1:] or not others:
        return list(reports)
    taken = set(map(rank_of, placed))
    free = (number for number in count(world_size if world_size > 1 else 0) if number not in taken)
    others.sort(key=lambda report: (report.processes[0].host, report.processes[0].pid))
    others = [with_rank(report, next(free)) for report in others]
    named = sorted(sorted(others, key=lambda report: report.verdict != "fail")[:_MAX_NAMED], key=rank_of)
    limit = numbered([process for report in named for process in report.processes])
    return [*placed, *(replace(report, limits=(*report.limits, limit)) for report in others)]
