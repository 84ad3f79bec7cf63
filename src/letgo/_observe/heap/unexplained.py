"""Bytes that an allocator has handed out and no buffer on the heap accounts for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from letgo._catalogue.fixes import FIXES
from letgo._graph.reachability import Reach
from letgo._model.capture import Capture, Counter
from letgo._model.graph import Node
from letgo._model.ledger import NATIVE
from letgo._model.report import Finding, fingerprint
from letgo._model.suspect import Suspect
from letgo._model.units import KIB, MIB, format_bytes
from letgo._observe.heap.growth import level_note, slight_note
from letgo._observe.lead import Lead, Rules
from letgo._observe.trend import Clock, Trend

HOST_FLOOR = 16 * KIB  # per call; healthy loops drift by a few hundred bytes
_DEVICE_FLOOR = 512  # per call: one block
_UNCOUNTED_FLOOR = 16 * MIB  # per interval, where calls were not counted
_HANDLE_FLOOR = 64 * KIB  # per call, to blame an extension object that has no finalizer to be seen
_GRAPH_NODE_ALLOWANCE = 2 * KIB
_ARRAY_ALLOWANCE = KIB  # a tensor takes about 400 bytes of malloc, wherever its data is
_DRIVER_SHARE = 16  # as JAX's pool grew, malloc gave out a thirtieth as much


@dataclass(frozen=True)
class Gap:
    """One allocator's unexplained bytes."""

    allocator: str
    device: str
    kept: Trend  # what stays after a collection
    collected: Trend  # what a collection frees
    held: int
    freed: int


def find_gaps(captures: Sequence[Capture], reaches: Sequence[Reach], clock: Clock) -> list[Gap]:
    gaps = []
    for counter in captures[-1].counters if len(clock.positions) > 1 else ():
        readings = [_reading(counter, captures[at], reaches[at]) for at in clock.positions]
        known = [reading for reading in readings if reading is not None]
        if len(known) < len(readings) or counter.allocator == NATIVE:  # the ledger's sites say more than its total
            continue
        floor = _UNCOUNTED_FLOOR if not clock.counted else HOST_FLOOR if counter.device == "cpu" else _DEVICE_FLOOR
        kept = clock.trend_of_gains([after[0] - before[0] for before, after in pairwise(known)], floor)
        collected = clock.trend_of_gains([freed for _, freed in known[1:]], floor)
        held = known[-1][0] - known[0][0] + kept.rate * (captures[clock.positions[0]].reason == "first")
        gaps.append(Gap(counter.allocator, counter.device, kept, collected, held, known[-1][1]))
    return gaps


def _reading(like: Counter, capture: Capture, reach: Reach) -> tuple[int, int] | None:
    """Unexplained bytes: (those that outlive the collection after the capture, those that it freed)."""
    counter = next((c for c in capture.counters if (c.allocator, c.device) == (like.allocator, like.device)), None)
    if counter is None:
        return None
    sizes = [(at, _size(node, counter)) for at, node in enumerate(capture.graph.nodes)]
    unexplained = counter.requested - sum(size for _, size in sizes)
    python = capture.garbage_bytes if counter.allocator == "malloc" else 0
    if counter.released is None:
        return unexplained - python, 0
    # Garbage that the collection could not free is in the next capture too, and explained there.
    collectable = sum(size for at, size in sizes if size and at in reach.collectable)
    return unexplained - (counter.released - collectable), max(0, counter.released - collectable - python)


def _size(node: Node, counter: Counter) -> int:
    role, library, device = node.label[:3]
    if (
        role == "buffer"
        and device == counter.device
        and counter.allocator in ("malloc", library, *node.label.module.split())
    ):
        return node.size
    return 0


def host_overhead(captures: Sequence[Capture], clock: Clock) -> int:
    """What malloc may give out per call for other growth: autograd's nodes, and the driver's books on device memory."""
    start, end = captures[clock.positions[-3:][0]], captures[clock.positions[-1]]
    nodes = [sum(node.label.role == "autograd" for node in capture.graph.nodes) for capture in (start, end)]
    reserved = [sum(c.reserved for c in capture.counters if c.device != "cpu") for capture in (start, end)]
    overhead = max(0, nodes[1] - nodes[0]) * _GRAPH_NODE_ALLOWANCE + max(0, reserved[1] - reserved[0]) // _DRIVER_SHARE
    return overhead // sum(clock.calls[-2:])


def account_for(gap: Gap, leads: list[Lead], clock: Clock, rules: Rules, overhead: int) -> list[Lead]:
    """Give the gap's bytes to the leads that own them, or a finding of their own."""
    if gap.collected.state == "lasting":
        cycles = [lead for lead in leads if lead.finding.kind == "cycle" and lead.finding.freed_by_gc]
        leads = _tie(gap, gap.collected.rate, gap.freed, cycles, leads, clock, rules) or leads
    rate = gap.kept.rate
    if gap.kept.state == "level" or (gap.allocator == "malloc" and rate < HOST_FLOOR + overhead):
        return leads
    lasting = gap.kept.state == "lasting"
    explained = sum(lead.finding.bytes_per_call or 0 for lead in leads if lead.finding.device == gap.device)
    if gap.allocator == "malloc" and rate * 20 < explained:
        return leads  # the objects around the buffers
    if lasting and gap.allocator == "malloc" and (tied := _tie_to_arrays(gap, leads, clock, rules)):
        return tied
    owners = [lead for lead in leads if not (lead.finding.freed_by_gc and gap.freed)]
    if lasting and (tied := _tie(gap, rate, gap.held, owners, leads, clock, rules)):
        return tied
    name = fingerprint("unexplained", gap.allocator, gap.device.partition(":")[0])
    source = "malloc" if gap.allocator == "malloc" else f"{gap.allocator}'s allocator"
    finding = Finding(
        kind="unknown_holder" if lasting else "retained",
        severity="error" if lasting and rules.is_error(rate) else "note",
        device=gap.device,
        bytes_held=max(0, gap.held),
        summary=f"taken from {source} and owned by no object that letgo can see",
        fingerprint=name,
        bytes_per_call=rate if lasting and clock.counted else None,
        unit=rules.unit,
        freed_by_gc=False,
        fix=FIXES["native_allocation"] if lasting else "",
    )
    suspect = Suspect(
        name, "unexplained", recurs=lasting, allocator=gap.allocator, device=gap.device, bytes_per_call=rate
    )
    return [*leads, Lead(finding, suspect, unsettled=not lasting or rules.too_short)]


def _tie_to_arrays(gap: Gap, leads: list[Lead], clock: Clock, rules: Rules) -> list[Lead] | None:
    """None, unless enough tensors pile up to take these bytes for themselves. They make an error of slight growth."""
    counts = [lead.arrays if lead.gains and not lead.through_native else 0 for lead in leads]
    if gap.kept.rate * clock.calls[-1] > sum(counts) * _ARRAY_ALLOWANCE:
        return None
    tied, largest = [], leads[counts.index(max(counts))]
    for lead, count in zip(leads, counts, strict=True):
        finding, rate, held = lead.finding, gap.kept.rate * count // sum(counts), gap.held * count // sum(counts)
        if (rate >= HOST_FLOOR or lead is largest) and not lead.room:
            amount = f"{format_bytes(rate)} per {rules.unit if clock.counted else 'capture'}"
            detail = f"Apart from their data, so many arrays take {amount} of host memory."
            if finding.severity == "error" or finding.device != gap.device:
                lead = lead.with_finding(severity="error" if rules.is_error(rate) else finding.severity)
            else:
                lead = _credit(lead, gap, rate, held, clock, rules)
            lead = lead.with_finding(details=(*(one for one in finding.details if one != slight_note(rules)), detail))
        tied.append(lead)
    return tied


def _tie(
    gap: Gap, rate: int, held: int, candidates: list[Lead], leads: list[Lead], clock: Clock, rules: Rules
) -> list[Lead] | None:
    """Share the bytes among the candidates most likely to own them; None if none is."""
    on_device = [lead for lead in candidates if lead.finding.device == gap.device and lead.finding.bytes_per_call]
    shares = (
        {id(lead): lead.finding.bytes_per_call or 0 for lead in on_device if lead.through_native}
        or {id(lead): lead.finalizers for lead in candidates if lead.finalizers}
        or {id(lead): lead.handles for lead in candidates if lead.handles and rate >= _HANDLE_FLOOR}
    )
    if not shares:
        return None
    total = sum(shares.values())
    return [
        _credit(lead, gap, rate * shares[id(lead)] // total, held * shares[id(lead)] // total, clock, rules)
        if id(lead) in shares
        else lead
        for lead in leads
    ]


def _credit(lead: Lead, gap: Gap, rate: int, held: int, clock: Clock, rules: Rules) -> Lead:
    finding = lead.finding
    amount = f"{format_bytes(rate)} per {rules.unit if clock.counted else 'capture'}"
    if finding.bytes_held and finding.device != gap.device:
        if (finding.bytes_per_call or 0) >= rate:
            return lead.with_finding(details=(*finding.details, f"It also keeps {amount} on {gap.device}."))
        finding = replace(finding, bytes_held=0, bytes_per_call=None, bytes_freed_by_cut=None)
    if lead.through_native:
        detail = f"Of this, {amount} has no Python object, and is probably held the same way."
    else:
        detail = f"The allocator shows {amount} of native memory, which these objects probably free when they die."
    total = finding.bytes_held + held
    error = not lead.room and rules.is_error(rate, garbage=finding.kind == "cycle")
    return lead.with_finding(
        device=gap.device,
        severity="error" if error else finding.severity,
        bytes_held=total,
        bytes_per_call=(finding.bytes_per_call or 0) + rate if clock.counted and not lead.room else None,
        bytes_freed_by_cut=finding.bytes_freed_by_cut if finding.bytes_held else None,
        details=(*finding.details, detail, *([level_note(total, lead.room)] if lead.room else [])),
    )
