"""Findings on native memory: it goes to the objects that own it, or else makes a finding of its own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from letgo._catalogue.fixes import FIXES
from letgo._catalogue.native_caches import NATIVE_CACHES
from letgo._model.capture import Capture
from letgo._model.ledger import NATIVE
from letgo._model.report import Culprit, Finding, Kind, fingerprint
from letgo._model.suspect import Suspect
from letgo._model.units import format_bytes
from letgo._observe.heap.cycles import ONE_OFF_BYTES
from letgo._observe.heap.growth import level_note
from letgo._observe.lead import Lead, Rules
from letgo._observe.native.flows import Flow, matters
from letgo._observe.native.origins import Origin
from letgo._observe.trend import Clock

_MAX_CULPRITS = 6


class NativeLeads:
    def __init__(self, last: Capture, clock: Clock, rules: Rules) -> None:
        self._clock, self._rules = clock, rules
        self._collecting = bool(last.ledger and last.ledger.collected)  # so what stayed is not garbage that it frees

    def add(self, flows: Sequence[Flow], leads: Sequence[Lead]) -> list[Lead]:
        found, own = list(leads), []
        loops = [lead for lead in leads if lead.finding.freed_by_gc]
        for flow in flows:
            if flow.as_garbage and any(_made_by(loop, flow.as_garbage.origin) for loop in loops):
                flow = flow.as_garbage
            elif not matters(flow, self._rules.strict):
                continue
            for at, part in self._divide(flow, leads).items():
                if at is not None:
                    found[at] = self._credit(found[at], part)
                else:
                    own.append(self._lead(part))
        return found + own

    def _divide(self, flow: Flow, leads: Sequence[Lead]) -> dict[int | None, Flow]:
        """Each owner's part of the flow, by its place among the leads. None has what no object owns."""
        candidates = {at: lead for at, lead in enumerate(leads) if self._may_own(lead, flow)}
        parts: dict[int | None, Counter[Origin]] = {}
        for origin, size in flow.origins.items():
            weights = _makers(origin, candidates) or _likely_owners(flow, candidates) or {None: 1}
            for at, weight in weights.items():
                parts.setdefault(at, Counter())[origin] += size * weight // sum(weights.values())
        total = max(1, sum(part.total() for part in parts.values()))
        return {
            at: replace(
                flow,
                trend=replace(flow.trend, rate=flow.trend.rate * part.total() // total),
                size=flow.size * part.total() // total,
                origins=dict(part.most_common()),
            )
            for at, part in parts.items()
        }

    def _may_own(self, lead: Lead, flow: Flow) -> bool:
        if flow.collected:
            return bool(lead.finding.freed_by_gc)
        if lead.finding.freed_by_gc and self._collecting:
            return False
        return bool(lead.finalizers or lead.handles) if flow.rising else lead.finding.kind == "cycle"

    def _credit(self, lead: Lead, flow: Flow) -> Lead:
        if flow.trend.state == "lasting" and not lead.suspect.recurs:  # the blocks show what the captures missed
            lead = replace(lead, suspect=replace(lead.suspect, recurs=True))
            lead = lead.with_finding(summary=lead.finding.summary.removeprefix("once, "))
        finding, rules, rate = lead.finding, self._rules, self._rate(flow)
        amount = f"{format_bytes(rate)} per {rules.unit}" if rate else format_bytes(flow.size)
        certainty = "" if self._collecting and flow.collected and _made_by(lead, flow.origin) else "probably "
        details = [
            f"{amount} on {flow.device} is from {flow.origin.name}, and {certainty}freed when these objects die."
        ]
        if flow.trend.state == "lasting":
            error = not lead.room and rules.is_error(flow.trend.rate, garbage=finding.kind == "cycle")
        else:
            error = finding.kind == "cycle" and self._is_one_off_error(flow)
        changes = {"severity": "error" if error else finding.severity, "culprits": finding.culprits + _culprits(flow)}
        if finding.device != flow.device:
            if finding.bytes_held > flow.size:
                return lead.with_finding(details=(*finding.details, *details), **changes)
            if finding.bytes_held:
                details.append(f"They also hold {format_bytes(finding.bytes_held)} on {finding.device}.")
            finding = replace(finding, bytes_held=0, bytes_per_call=None)
        held = finding.bytes_held + flow.size
        return lead.with_finding(
            device=flow.device,
            bytes_held=held,
            bytes_per_call=None if lead.room else (finding.bytes_per_call or 0) + rate or None,
            bytes_freed_by_cut=finding.bytes_freed_by_cut if finding.bytes_held else None,
            details=(*finding.details, *details, *([level_note(held, lead.room)] if lead.room else [])),
            **changes,
        )

    def _lead(self, flow: Flow) -> Lead:
        origin, rules, lasting = flow.origin, self._rules, flow.trend.state == "lasting"
        cache = _cache(flow)
        kind: Kind
        if flow.collected:
            kind, fate, fix = "cycle", "that only gc.collect() frees", FIXES["native_finalizer"]
            error = rules.is_error(flow.trend.rate, garbage=True) if lasting else self._is_one_off_error(flow)
        elif lasting and not cache:
            kind, fate, fix = "unknown_holder", "and never freed", FIXES["native_allocation"]
            error = rules.is_error(flow.trend.rate)
        else:
            kind, fate, fix, error = "retained", "in a bounded cache" if cache else "and still held", "", False
        name = fingerprint(NATIVE, kind, *origin.identity)
        finding = Finding(
            kind=kind,
            severity="error" if error else "note",
            device=flow.device,
            bytes_held=flow.size,
            summary=f"allocated by {origin.name}{' ' if fate.startswith('and') else ', '}{fate}",
            fingerprint=name,
            bytes_per_call=None if kind == "retained" else self._rate(flow) or None,
            unit=rules.unit,
            freed_by_gc=flow.collected,
            culprits=_culprits(flow),
            details=tuple(filter(None, (origin.stack, cache if kind == "retained" else ""))),
            fix=fix,
        )
        unsettled = not flow.collected and not cache and flow.rising and (not lasting or rules.too_short)
        return Lead(finding, Suspect(name, "native", recurs=lasting), unsettled=unsettled)

    def _rate(self, flow: Flow) -> int:
        return flow.trend.rate if flow.trend.state == "lasting" and self._clock.counted else 0

    def _is_one_off_error(self, flow: Flow) -> bool:
        return self._rules.strict or (flow.size >= ONE_OFF_BYTES and not self._rules.lenient_cycles)


def _cache(flow: Flow) -> str:
    return NATIVE_CACHES.get((flow.origin.library, flow.origin.framework), "")


def _made_by(lead: Lead, origin: Origin) -> bool:
    paths = (lead.suspect.path, *lead.suspect.other_paths)
    nodes = (node for path in paths for reference in path for node in (reference.holder, reference.target))
    return any(map(origin.may_belong_to, nodes))


def _makers(origin: Origin, candidates: dict[int, Lead]) -> dict[int | None, int]:
    """The leads whose class is on the stack, by how many objects each gains. Those that gain none come last."""
    counts = {at: lead.finalizers or lead.handles for at, lead in candidates.items() if _made_by(lead, origin)}
    return {at: count or 1 for at, count in counts.items() if count or not any(counts.values())}


def _likely_owners(flow: Flow, candidates: dict[int, Lead]) -> dict[int | None, int]:
    """Objects that may free native memory, and that come as often as the blocks do."""
    if flow.trend.state != "lasting" or (_cache(flow) and not flow.collected):
        return {}
    for count in attrgetter("finalizers"), attrgetter("handles"):
        counts: dict[int | None, int] = {at: count(lead) for at, lead in candidates.items() if count(lead)}
        if fitting := {at: each for at, each in counts.items() if flow.blocks % each == 0 or each % flow.blocks == 0}:
            return fitting
    # An extension's object may free memory as it dies, and show no finalizer.
    recurring = (at for at, lead in candidates.items() if lead.suspect.recurs and lead.finding.device == flow.device)
    return dict.fromkeys(recurring, 1) if flow.collected else {}


def _culprits(flow: Flow) -> tuple[Culprit, ...]:
    """Each stack's allocating line comes before any stack's callers."""
    lines = [culprit for origin in flow.origins for culprit in origin.culprits]
    return tuple(dict.fromkeys(sorted(lines, key=lambda culprit: culprit.caller)))[:_MAX_CULPRITS]
