"""The last word on findings: their lines, a control, an allowance, and suppressions."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from letgo._catalogue.known_leaks import known_leak
from letgo._model.report import Culprit, Finding, Report, fingerprint, ranked
from letgo._model.suppression import Suppressions
from letgo._model.units import format_bytes
from letgo._observe.lead import Lead

_LEVEL = 0.05  # of the control's rate: closer than this is no excess
_MAX_DETAILS = 4


def attribute(
    findings: Sequence[Finding], culprits: Mapping[str, tuple[Culprit, ...]], versions: Mapping[str, str] | None = None
) -> list[Finding]:
    """Add the lines. Findings that one line makes are one cause, and become one finding."""
    merged: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.bytes_held):
        finding = _with_lines(finding, culprits.get(finding.fingerprint, ()), versions or {})
        first = finding.culprits[0] if finding.culprits else None
        line = (first.file, first.line) if first and first.evidence == "observed" else finding.fingerprint
        key = line, finding.kind, finding.severity, finding.device
        merged[key] = _sum(merged[key], finding) if key in merged else finding
    return list(merged.values())


def _with_lines(finding: Finding, culprits: tuple[Culprit, ...], versions: Mapping[str, str]) -> Finding:
    traced = {(culprit.file, culprit.line, culprit.evidence == "allocation") for culprit in culprits}
    recorded = (one for one in finding.culprits if (one.file, one.line, not one.caller) not in traced)
    finding = replace(finding, culprits=(*culprits, *recorded))
    if not culprits:
        return finding
    first = culprits[0]
    if not finding.path:  # the line is all that tells this finding from others of its kind
        name = fingerprint(finding.fingerprint, os.path.basename(first.file), first.function)
        finding = replace(finding, fingerprint=name)
    leak = next(filter(None, (known_leak(culprit.file, culprit.function) for culprit in culprits)), None)
    if leak and finding.kind != "retained" and leak.may_be_in(versions):
        detail = f"There is a known leak here in {leak.package} {leak.versions}. {leak.remedy}"
        finding = replace(finding, details=(*finding.details, detail))
    return finding


def _sum(first: Finding, second: Finding) -> Finding:
    def add(one: int | None, other: int | None) -> int | None:
        return None if one is None else one + (other or 0)

    details, also = first.details, f"The bytes include more from the same line, {second.summary}."
    if second.summary != first.summary and also not in details and len(details) < _MAX_DETAILS:
        details += (also,)
    return replace(
        first,
        details=details,
        bytes_held=first.bytes_held + second.bytes_held,
        bytes_per_call=add(first.bytes_per_call, second.bytes_per_call),
        bytes_freed_by_cut=add(first.bytes_freed_by_cut, second.bytes_freed_by_cut),
        fingerprint=min(first.fingerprint, second.fingerprint),
    )


def over_control(leads: Sequence[Lead], control: Sequence[Lead]) -> tuple[Lead, ...]:
    """Keep only the excess. The control's own causes count first, then its like leaks on the same device."""
    same = {lead.finding.fingerprint: lead.finding for lead in control}
    spare: Counter[tuple[str, str]] = Counter()
    for finding in same.values():
        if finding.fingerprint not in {lead.finding.fingerprint for lead in leads}:
            spare[finding.kind, finding.device] += finding.bytes_per_call or 0
    kept = []
    for lead in leads:
        finding, twin = lead.finding, same.get(lead.finding.fingerprint)
        rate = finding.bytes_per_call
        if not rate:
            if twin is None or twin.kind != finding.kind or finding.bytes_held > twin.bytes_held * (1 + _LEVEL):
                kept.append(lead)
            continue
        allowed = (twin.bytes_per_call or 0) if twin else min(rate, spare[finding.kind, finding.device])
        spare[finding.kind, finding.device] -= 0 if twin else allowed
        if not allowed:
            kept.append(lead)
        elif rate - allowed > allowed * _LEVEL:
            detail = f"This is the excess over the control, which leaves {format_bytes(allowed)} per call."
            held = finding.bytes_held * (rate - allowed) // rate
            freed = finding.bytes_freed_by_cut and finding.bytes_freed_by_cut * (rate - allowed) // rate
            excess = lead.with_finding(bytes_per_call=rate - allowed, bytes_held=held, bytes_freed_by_cut=freed)
            kept.append(excess.with_finding(details=(*finding.details, detail)))
    return tuple(kept)


def within_allowance(leads: Sequence[Lead], allowance: int) -> tuple[Lead, ...]:
    """Recurring leaks are notes on a device where together they stay within the allowance per call."""
    totals: Counter[str] = Counter()
    for lead in leads:
        totals[lead.finding.device] += lead.finding.bytes_per_call or 0
    detail = f"It is within the allowance of {format_bytes(allowance)} per call."
    return tuple(
        replace(lead.with_finding(severity="note", details=(*lead.finding.details, detail)), unsettled=False)
        if lead.finding.bytes_per_call and totals[lead.finding.device] <= allowance
        else lead
        for lead in leads
    )


def suppress(report: Report, suppressions: Suppressions) -> Report:
    """A suppressed finding is still counted, as a note."""
    detail = f"Suppressed in {suppressions.source}."
    findings = (
        replace(finding, severity="note", summary=f"{finding.summary} (suppressed)", details=(*finding.details, detail))
        if finding.severity == "error" and suppressions.covers(finding)
        else finding
        for finding in report.findings
    )
    return replace(report, findings=ranked(findings))
