"""The report on one process's PyTorch memory snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass

from letgo._judge.evidence import doubt_about_gains, doubt_about_history, doubts_about_devices
from letgo._judge.oom import is_to_blame
from letgo._judge.policy import Policy
from letgo._judge.rules import is_listed_for_snapshot, judge
from letgo._model import facts
from letgo._model.doubts import TooLittleHistory
from letgo._model.exhibits import Exhibits
from letgo._model.history import Snapshot
from letgo._model.judgement import Judged
from letgo._model.observation import Observation
from letgo._model.peak import Peak
from letgo._model.report import Account, Process, Report
from letgo._observe.snapshot import reserve
from letgo._observe.snapshot.causes import MAX_CAUSES, find_causes, observe_cause
from letgo._observe.snapshot.difference import lines_that_gained, observe_gains
from letgo._observe.snapshot.failures import observe_failures
from letgo._observe.snapshot.fingerprints import with_fingerprints
from letgo._observe.snapshot.loops import find_loops
from letgo._observe.snapshot.peak import key_moments, observe_peak
from letgo._observe.snapshot.trace import Trace
from letgo._pipeline.analysis import report_of
from letgo._render.findings.peak import describe_peak
from letgo._render.limits import limits_for
from letgo._render.snapshot_charts import exhibits_of
from letgo._render.snapshot_limits import history_limits


@dataclass(frozen=True)
class _Device:
    trace: Trace
    judged: list[Judged]
    doubt: TooLittleHistory | None
    steps: int
    account: Account
    exhibits: Exhibits
    peak: Peak


def analyze_snapshots(snapshots: Sequence[Snapshot]) -> Report:
    """Give them oldest first. The report calls the process rank 0."""
    devices = [
        _examine([Trace(one) for snapshot in snapshots for one in snapshot.histories if one.device == history.device])
        for history in snapshots[-1].histories
    ]
    doubts = limits_for(doubts_about_devices([device.doubt for device in devices]))
    limits = dict.fromkeys([*doubts, *(limit for device in devices for limit in history_limits(device.trace))])
    steps = next((f"{device.steps:,} steps of " for device in devices if device.steps), "")
    base = Report(
        account={device.trace.device: device.account for device in devices},
        processes=(Process(),),
        limits=tuple(limits),
        subject=steps + (f"{len(snapshots)} snapshots" if snapshots[1:] else "a snapshot"),
        steps=max((device.steps for device in devices), default=0),
        peaks=tuple(sorted((device.peak for device in devices if device.peak.size), key=lambda peak: -peak.size)),
        exhibits=Exhibits(
            tuple(timeline for device in devices for timeline in device.exhibits.timelines),
            tuple(segment for device in devices for segment in device.exhibits.segments),
            tuple(breakdown for device in devices for breakdown in device.exhibits.breakdowns),
        ),
    )
    return report_of(base, with_fingerprints(each for device in devices for each in device.judged), "step")


def _examine(traces: Sequence[Trace]) -> _Device:
    trace = traces[-1]
    loops = find_loops(trace)
    causes, undecided = find_causes(trace, loops)
    grown = {a for cause in causes if not cause.purpose and cause.pattern != "piles" for a in cause.allocations}
    piled = {a for cause in causes if not cause.purpose and cause.pattern == "piles" for a in cause.allocations}
    failures = [_judged(seen) for seen in observe_failures(trace, loops, grown, piled)]
    kept = [_judged(_with_blame(observe_cause(trace, cause), failures)) for cause in causes]
    leaks = [cause for cause, each in zip(causes, kept, strict=True) if each.is_error]
    idle = map(_judged, filter(None, [reserve.pinned_segments(trace), reserve.graph_pools(trace)]))
    judged = [each for each in (*kept, *failures, *idle) if is_listed_for_snapshot(each, failures)]

    doubt = doubt_about_history(trace.recorded, trace.end, len(loops), undecided, judged)
    changes = lines_that_gained(traces) if traces[1:] else {}
    if traces[1:] and (doubt or trace.wrapped):  # otherwise the last history has seen it all, step by step
        named = {line for seen, _ in judged for line in _lines(seen)}
        new = (seen for seen in observe_gains(trace, changes) if named.isdisjoint(_lines(seen)[:1]))
        gains = [each for each in map(_judged, new) if is_listed_for_snapshot(each, failures)][:MAX_CAUSES]
        judged, doubt = judged + gains, doubt and doubt_about_gains(gains)
    account = reserve.account(trace, {allocation for cause in leaks for allocation in cause.allocations})
    moments, top = key_moments(trace)
    exhibits = exhibits_of(trace, [trace.stack[cause.allocations[-1]] for cause in leaks], changes, moments, top)
    peak = describe_peak(observe_peak(trace, top))
    return _Device(trace, judged, doubt, len(loops[0].marks) if loops else 0, account, exhibits, peak)


def _with_blame(seen: Observation, failures: Sequence[Judged]) -> Observation:
    requests = filter(None, (failure.seen.fact(facts.FailedRequest) for failure in failures))
    blamed = any(is_to_blame(seen, request.shortage, seen.device) for request in requests)
    return seen.with_facts(facts.FilledDevice() if blamed else None)


def _lines(seen: Observation) -> list[tuple[str, int]]:
    return [(culprit.file, culprit.line) for culprit in seen.culprits]


def _judged(seen: Observation) -> Judged:
    return Judged(seen, judge(seen, Policy()))
