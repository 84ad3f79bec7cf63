"""A record of lifetimes → a report on its peaks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from letgo._judge import policy
from letgo._judge.peak import chosen_savings, devices_of_interest, judge_limit, judge_saving, judge_shortfall
from letgo._model.lifetimes import Recording
from letgo._model.report import Finding, Report, ranked
from letgo._model.waste import PeakObservation
from letgo._observe.peak import Observer, without_workspaces
from letgo._pipeline.ranks import rank_of, with_rank
from letgo._render import peak_limits
from letgo._render.findings.peak import describe_excess, describe_peak, describe_saving, describe_shortfall


def report_on_peaks(recording: Recording, limit: int | None = None, own_only: bool = False) -> Report:
    recording = without_workspaces(recording) if own_only else recording
    observer = Observer(recording)
    observed = sorted((_observe(observer, recording, name, limit) for name in observer.devices), key=lambda o: -o.size)
    limits = [*recording.limits, *[peak_limits.NO_TENSORS] * (not observed and not recording.limits)]
    if recording.refusal and recording.ending != "oom":
        limits.append(peak_limits.survived(recording.refusal.requests, recording.refusal.size))
    report = Report(
        findings=ranked(finding for seen in observed for finding in _findings(seen, limit, observer.devices)),
        processes=(recording.process,),
        limits=tuple(limits),
        subject=f"{recording.steps:,} step{'s' * (recording.steps > 1)}" if recording.steps else "",
        peaks=tuple(map(describe_peak, observed)),
        about_peak=True,
    )
    return with_rank(report, recording.process.rank)


def without_helpers(reports: Sequence[Report]) -> list[Report]:
    """Leaves out launchers and workers that hold next to nothing, and gives each of the rest a rank of its own."""
    sizes = [max((peak.size for peak in report.peaks), default=0) for report in reports]
    least = policy.MIN_PROCESS_SHARE * max(sizes, default=0)
    pairs = sorted(zip(sizes, reports, strict=True), key=lambda pair: -pair[0])
    kept: dict[int, Report] = {}
    others = []
    for size, report in pairs:
        is_rank = report.processes[0].world_size > 1 and rank_of(report) not in kept
        if is_rank or not kept:
            kept[rank_of(report)] = report
        elif size > least or report.findings:
            others.append(report)
    first = max((report.processes[0].world_size for report in reports), default=0)
    free = (rank for rank in count(first if first > 1 else 0) if rank not in kept)
    return [*kept.values(), *(with_rank(report, next(free)) for report in others)]


def _observe(observer: Observer, recording: Recording, name: str, limit: int | None) -> PeakObservation:
    device = observer.device(name)
    seen, refusal = device.peak(), recording.refusal
    if refusal and recording.ending == "oom" and refusal.device == name:
        device = observer.device(name, until_refusal=True)
        savings = chosen_savings(device.savings(), device.size, observer.places.is_own)
        seen = replace(seen, shortfall=device.shortfall(refusal, seen.size, savings))
    elif name in devices_of_interest(observer.devices):
        savings = chosen_savings(device.savings(), device.size, observer.places.is_own)
        seen = replace(seen, together=device.together(savings), fit=device.fit(limit))
    else:
        return seen
    return replace(seen, savings=savings, course=device.course(savings))


def _findings(seen: PeakObservation, limit: int | None, devices: Sequence[str]) -> Iterator[Finding]:
    whole = seen.size
    if seen.shortfall:
        whole = max(whole, seen.shortfall.level + seen.shortfall.requested)
        yield describe_shortfall(seen, seen.shortfall, judge_shortfall(seen.shortfall, seen.savings))
    if excess := judge_limit(seen, limit, devices):
        yield describe_excess(seen, excess)
    yield from (describe_saving(saving, judge_saving(saving), seen.device, whole) for saving in seen.savings)
