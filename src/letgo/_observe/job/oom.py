"""What a job held when a request for memory failed."""

import os
from collections.abc import Sequence
from dataclasses import replace

from letgo._graph.index import GraphIndex
from letgo._graph.reachability import Reachability
from letgo._model.capture import Capture
from letgo._model.excess import Excess
from letgo._model.facts import FailedRequest, Unattributed
from letgo._model.job_state import OomEvent
from letgo._model.observation import Observation
from letgo._model.places import library_of
from letgo._model.report import Culprit, fingerprint
from letgo._model.shortage import Shortage
from letgo._observe.job.series import state_of

_MAX_LEAK_LINES = 2
_LAST = ("last_exc", "last_value", "last_traceback")


def as_when_raised(capture: Capture) -> Capture:
    """For a capture taken at exit: make roots of the frames that the failed request's exception came through."""
    state = state_of(capture)
    if not state.fatal:
        return capture
    lines = {call.address: call.line for call in state.oom_event.calls} if state.oom_event else {}
    links, nodes = GraphIndex(capture.graph), list(capture.graph.nodes)
    kept = [e for e in links.edges if e.name in _LAST and nodes[links.owner(e.source)].label.name == "sys"]
    queue = list(dict.fromkeys(edge.target for edge in kept))
    seen = set(queue)
    for at in queue:
        label, address = nodes[at].label, nodes[at].address
        if label.role == label.type == "frame" and (address in lines or not lines):
            nodes[at] = nodes[at]._replace(label=label._replace(role="running", line=lines.get(address, label.line)))
        further = {edge.target for edge in links.outgoing[at] if edge.via in ("field", "chain")} - seen
        further = {node for node in further if nodes[node].label.role in ("frame", "object")}
        queue += further
        seen |= further
    return replace(capture, graph=replace(capture.graph, nodes=tuple(nodes)))


def at_failure(leak: Observation, then: Observation | None, steps: int) -> Observation:
    """A known leak at its size `steps` later, when the request failed. `then` is what that capture shows of it."""
    held = then.bytes_held if then else 0
    if not held and leak.holder != "cycle":
        held = leak.bytes_held + (leak.bytes_per_call or 0) * steps
    freed = held if held and (leak.bytes_freed or 0) >= leak.bytes_held else leak.bytes_freed
    cut = then.cut if then and then.grows == leak.grows else leak.cut
    return replace(leak, bytes_held=held or leak.bytes_held, cut=cut).with_freed(freed)


def shortage_of(oom_event: OomEvent, leaks: Sequence[Observation], reach: Reachability) -> Shortage:
    nodes, device = reach.links.nodes, oom_event.device
    dead = [at for at in reach.garbage if nodes[at].label.role == "buffer" and nodes[at].label.name == device]
    garbage = sum(nodes[at].size for at in dead if at in reach.collectable)
    growing = [seen for seen in leaks if seen.device == device and seen.holder != "cycle"]
    leaked = sum(nodes[at].size for at in dead) - garbage + sum(seen.bytes_held for seen in growing)
    foreign = 0
    if oom_event.total is not None and oom_event.free is not None:
        outside = (seen for seen in growing if (unseen := seen.fact(Unattributed)) and unseen.allocator != "torch")
        foreign = max(
            0, oom_event.total - oom_event.free - oom_event.reserved - sum(seen.bytes_held for seen in outside)
        )
    return Shortage(
        oom_event.requested,
        oom_event.allocated,
        oom_event.reserved,
        oom_event.free,
        leaked,
        garbage,
        foreign,
        oom_event.cap,
    )


def observe_failure(
    oom_event: OomEvent, request: FailedRequest, blamed: Sequence[Observation], excess: Excess | None
) -> Observation:
    """Its lines are those of the `blamed` leaks or of the `excess` that caused it, and then the request's own."""
    lines = [line for seen in blamed[:_MAX_LEAK_LINES] for line in _first_with_caller(seen.culprits)]
    lines += excess.culprits if excess else ()
    by_place: dict[tuple[str, int], Culprit] = {}
    for line in (*lines, *oom_event.stack):
        by_place.setdefault((line.file, line.line), line)
    failing = (excess.culprits if excess else oom_event.stack)[:1] if not blamed else ()
    place = [part for line in failing for part in (os.path.basename(line.file), line.function)]
    return Observation(
        fingerprint("oom", *place, *sorted(seen.fingerprint for seen in blamed)),
        oom_event.device,
        request.shortage.allocated,
        culprits=tuple(by_place.values()),
        facts=(request,),
    )


def _first_with_caller(lines: Sequence[Culprit]) -> list[Culprit]:
    """A library's line comes with the user's."""
    users = [line for line in lines[1:] if not library_of(line.file)] if lines and library_of(lines[0].file) else []
    return [*lines[:1], *sorted(users, key=lambda line: line.evidence == "allocation")[:1]]
