"""Words an observation and its judgement as a finding. No other code makes one."""

from dataclasses import replace

from letgo._model import facts
from letgo._model.judgement import Excuse, Judgement
from letgo._model.observation import Observation
from letgo._model.report import Finding
from letgo._model.units import format_bytes
from letgo._render.findings import oom, programs, snapshots
from letgo._render.findings.advice import fix_for
from letgo._render.findings.details import details_of
from letgo._render.findings.holders import holder_phrase
from letgo._render.findings.paths import diagram, expression, links, name_of


def describe(seen: Observation, judgement: Judgement, unit: str = "call") -> Finding:
    """`unit` is what the series' steps are called."""
    finding = Finding(
        judgement.kind,
        judgement.severity,
        seen.device,
        seen.bytes_held,
        "",
        seen.fingerprint,
        bytes_per_call=seen.bytes_per_call,
        unit=unit,
        culprits=seen.culprits,
        cause=judgement.cause,
    )
    if failure := seen.fact(facts.FailedRequest):
        finding = oom.with_words(finding, failure)
        if origin := seen.fact(facts.NativeOrigin):
            return programs.with_origin(finding, origin)
        reserve = seen.fact(facts.Reserve)
        return snapshots.with_reserve(finding, failure, reserve) if reserve else finding
    if killed := seen.fact(facts.KilledByKernel):
        return oom.with_kill(finding, killed)
    if (blocks := seen.fact(facts.NativeBlocks)) and (origin := seen.fact(facts.NativeOrigin)):
        return programs.with_blocks(finding, origin, blocks)
    if worded := snapshots.with_words(finding, seen, judgement):
        return worded
    if rank := seen.fact(facts.HeavyRank):
        extra, usual = format_bytes(seen.bytes_held), format_bytes(rank.usual)
        return replace(finding, summary=f"{extra} more is allocated than on the median rank, which has {usual}")
    finding = replace(
        finding,
        holder=holder_phrase(seen),
        freed_by_gc=seen.freed_by_gc,
        details=details_of(seen, judgement, unit),
        fix="" if judgement.excuse == Excuse.IN_USE and not seen.cut else fix_for(seen),
    )
    if cut := seen.cut:
        path = diagram(cut)
        finding = replace(
            finding,
            bytes_freed_by_cut=cut.bytes_freed,
            path=tuple(replace(hop, cut=False) for hop in path) if seen.has(facts.KeptByShell) else path,
            expression=expression(cut.path, cut.entries) if seen.holder == "root" else "",
            pattern=cut.pattern,
            cut_name=cut.name,
            links=links(cut),
        )
    if target := seen.fact(facts.Target):
        return replace(finding, summary=f"{name_of(target.node)} is {finding.holder}")
    rate = finding.bytes_per_call
    amount = f"{format_bytes(rate)} per {finding.unit}" if rate else format_bytes(finding.bytes_held)
    return replace(finding, summary=f"{amount} on {finding.device}, {finding.holder}")


def as_suppressed(finding: Finding, source: str) -> Finding:
    details = (*finding.details, f"Suppressed in {source}.")
    return replace(finding, summary=f"{finding.summary} (suppressed)", details=details, suppressed=True)
