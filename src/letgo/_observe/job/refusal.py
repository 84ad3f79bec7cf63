"""The `oom` finding of a running job, from the capture at the failed request and those that led up to it."""

import os
from collections.abc import Sequence
from dataclasses import replace

from letgo._graph.index import Links
from letgo._graph.reachability import Reach
from letgo._model.capture import Capture
from letgo._model.logbook import Logbook, Refusal
from letgo._model.report import Finding, fingerprint
from letgo._observe.job.series import is_leaking, judge_series, logbook_of
from letgo._observe.lead import Lead
from letgo._observe.oom import Shortage, diagnose

_MAX_LEAK_LINES = 2
_LAST = ("last_exc", "last_value", "last_traceback")


def as_when_raised(capture: Capture) -> Capture:
    """For a capture taken at exit: make roots of the frames that the uncaught exception came through."""
    if not logbook_of(capture).fatal:
        return capture
    links, nodes = Links(capture.graph), list(capture.graph.nodes)
    kept = [e for e in links.edges if e.name in _LAST and nodes[links.owner(e.source)].label.name == "sys"]
    queue = list(dict.fromkeys(edge.target for edge in kept))
    seen = set(queue)
    for at in queue:
        if nodes[at].label[:2] == ("frame", "frame"):
            nodes[at] = nodes[at]._replace(label=nodes[at].label._replace(role="running"))
        further = {edge.target for edge in links.outgoing[at] if edge.via in ("field", "chain")} - seen
        further = {node for node in further if nodes[node].label.role in ("frame", "object")}
        queue += further
        seen |= further
    return replace(capture, graph=replace(capture.graph, nodes=tuple(nodes)))


def leads_at_refusal(series: Sequence[Capture], known: Sequence[Lead], capture: Capture) -> list[Lead]:
    """The leaks and the garbage, at the size they had when the request failed. `known` is from the series alone."""
    last = series[-1] if series else None
    log = logbook_of(capture)
    steps = max(0, log.steps - logbook_of(last).steps) if last else 0
    # Half-way through a step, the counters include all that the step has in flight.
    moment = replace(capture, counters=(), ledger=None)
    if last is not None:
        step = None if last.step is None else last.step + max(1, steps)
        beat = logbook_of(last).beat + max(1, steps)
        moment = replace(moment, reason=last.reason, step=step, logbook=replace(log, beat=beat))
    seen = {lead.suspect.fingerprint: lead for lead in judge_series([*series, moment]).leads}
    leads = {name: lead for name, lead in seen.items() if lead.finding.kind == "cycle" or is_leaking(lead)}
    for lead in filter(is_leaking, known):
        name, finding = lead.suspect.fingerprint, lead.finding
        held = seen[name].finding.bytes_held if name in seen else 0
        if finding.kind != "cycle":
            held = held or finding.bytes_held + (finding.bytes_per_call or 0) * steps
        cut, now = finding.bytes_freed_by_cut, seen.get(name, lead).finding
        leads[name] = lead.with_finding(
            path=now.path if now.kind == finding.kind else finding.path,
            bytes_held=held or finding.bytes_held,
            bytes_freed_by_cut=held if held and cut and cut >= finding.bytes_held else cut,
        )
    return list(leads.values())


def shortage_of(refusal: Refusal, leads: Sequence[Lead], reach: Reach) -> Shortage:
    nodes, device = reach.links.nodes, refusal.device
    dead = [at for at in reach.garbage if nodes[at].label.role == "buffer" and nodes[at].label.name == device]
    garbage = sum(nodes[at].size for at in dead if at in reach.collectable)
    growing = [lead for lead in leads if lead.finding.device == device and lead.finding.kind != "cycle"]
    leaked = sum(nodes[at].size for at in dead) - garbage + sum(lead.finding.bytes_held for lead in growing)
    foreign = 0
    if refusal.total is not None and refusal.free is not None:
        native = sum(lead.finding.bytes_held for lead in growing if lead.suspect.allocator not in ("", "torch"))
        foreign = max(0, refusal.total - refusal.free - refusal.reserved - native)
    return Shortage(
        refusal.requested, refusal.allocated, refusal.reserved, refusal.free, leaked, garbage, foreign, refusal.cap
    )


def is_to_blame(finding: Finding, shortage: Shortage, device: str, cause: str) -> bool:
    if finding.device != device or finding.kind == "retained" or cause not in ("leak", "garbage"):
        return False
    share = shortage.garbage if cause == "garbage" else shortage.leaked
    return bool(finding.freed_by_gc) == (cause == "garbage") and finding.bytes_held * 10 >= share


def refusal_finding(
    refusal: Refusal, shortage: Shortage, findings: Sequence[Finding], latest: Logbook, ended: bool, compared: bool
) -> Finding:
    """`ended` says that the program reached its exit, and `compared` that growth could have been seen."""
    diagnosis = diagnose(shortage, refusal.device)
    blamed = [finding for finding in findings if is_to_blame(finding, shortage, refusal.device, diagnosis.cause)]
    details = list(diagnosis.details)
    later = latest.steps - refusal.step
    count = latest.refusal.count if latest.refusal else refusal.count
    if count > 1:
        details.append(f"{count:,} requests failed in all; this was number {refusal.count:,}.")
    if later > 0:
        details.append(f"The program went on for {later:,} more step{'s' * (later > 1)}.")
    if diagnosis.cause == "too_large" and not compared:
        details.append("It came too early for growth to be seen: check that the largest holders are meant to be so.")
    survived = not latest.fatal and (ended or later > 0)
    failing = refusal.stack[0] if refusal.stack else None
    place = (os.path.basename(failing.file), failing.function) if failing and not blamed else ()
    return Finding(
        "oom",
        "note" if survived and not blamed else "error",
        refusal.device,
        max([shortage.allocated, *(finding.bytes_held for finding in findings)]),
        diagnosis.summary if refusal.requested else diagnosis.summary.replace(" of 0 B", "", 1),
        fingerprint("oom", *place, *sorted(finding.fingerprint for finding in blamed)),
        unit="step",
        culprits=(*(line for finding in blamed[:_MAX_LEAK_LINES] for line in finding.culprits[:1]), *refusal.stack),
        details=tuple(details),
        fix=diagnosis.fix,
        cause=diagnosis.cause,
    )
