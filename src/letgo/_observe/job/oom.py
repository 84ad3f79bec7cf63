"""What a job held when a request for memory failed."""

import os
from collections.abc import Sequence
from dataclasses import replace

from letgo._graph.index import GraphIndex
from letgo._graph.reachability import Reachability
from letgo._model.capture import Capture
from letgo._model.facts import FailedRequest, Unattributed
from letgo._model.logbook import Logbook, Refusal
from letgo._model.observation import Observation
from letgo._model.report import fingerprint
from letgo._model.shortage import Shortage
from letgo._observe.job.series import logbook_of

_MAX_LEAK_LINES = 2
_LAST = ("last_exc", "last_value", "last_traceback")


def as_when_raised(capture: Capture) -> Capture:
    """For a capture taken at exit: make roots of the frames that the uncaught exception came through."""
    if not logbook_of(capture).fatal:
        return capture
    links, nodes = GraphIndex(capture.graph), list(capture.graph.nodes)
    kept = [e for e in links.edges if e.name in _LAST and nodes[links.owner(e.source)].label.name == "sys"]
    queue = list(dict.fromkeys(edge.target for edge in kept))
    seen = set(queue)
    for at in queue:
        if nodes[at].label.role == nodes[at].label.type == "frame":
            nodes[at] = nodes[at]._replace(label=nodes[at].label._replace(role="running"))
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


def shortage_of(refusal: Refusal, leaks: Sequence[Observation], reach: Reachability) -> Shortage:
    nodes, device = reach.links.nodes, refusal.device
    dead = [at for at in reach.garbage if nodes[at].label.role == "buffer" and nodes[at].label.name == device]
    garbage = sum(nodes[at].size for at in dead if at in reach.collectable)
    growing = [seen for seen in leaks if seen.device == device and seen.holder != "cycle"]
    leaked = sum(nodes[at].size for at in dead) - garbage + sum(seen.bytes_held for seen in growing)
    foreign = 0
    if refusal.total is not None and refusal.free is not None:
        outside = (seen for seen in growing if (unseen := seen.fact(Unattributed)) and unseen.allocator != "torch")
        foreign = max(0, refusal.total - refusal.free - refusal.reserved - sum(seen.bytes_held for seen in outside))
    return Shortage(
        refusal.requested, refusal.allocated, refusal.reserved, refusal.free, leaked, garbage, foreign, refusal.cap
    )


def observe_failure(
    refusal: Refusal, shortage: Shortage, blamed: Sequence[Observation], latest: Logbook, ended: bool, compared: bool
) -> Observation:
    """`ended` says that the program reached its exit, and `compared` that growth could have been seen."""
    later = latest.steps - refusal.step
    handled = not latest.fatal and (ended or later > 0) and not blamed
    failing = refusal.stack[0] if refusal.stack else None
    place = (os.path.basename(failing.file), failing.function) if failing and not blamed else ()
    return Observation(
        fingerprint("oom", *place, *sorted(seen.fingerprint for seen in blamed)),
        refusal.device,
        shortage.allocated,
        culprits=(*(line for seen in blamed[:_MAX_LEAK_LINES] for line in seen.culprits[:1]), *refusal.stack),
        facts=(FailedRequest(shortage, handled, later, refusal.count, (latest.refusal or refusal).count, compared),),
    )
