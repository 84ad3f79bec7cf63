"""Bytes that an allocator has handed out and no buffer on the heap accounts for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from letgo._graph.reachability import Reachability
from letgo._graph.tally import AUTOGRAD_NODE_BYTES, object_bytes
from letgo._judge import policy
from letgo._model import facts
from letgo._model.capture import AllocatorTotals, Capture
from letgo._model.graph import Node
from letgo._model.ledger import NATIVE
from letgo._model.observation import Observation
from letgo._model.report import fingerprint
from letgo._model.series import Series, Trend
from letgo._model.suspect import Suspect
from letgo._observe.heap.heaps import Heaps
from letgo._observe.ownership import credit, gained
from letgo._observe.trend import trend_of


@dataclass(frozen=True)
class UnattributedBytes:
    """Those of one allocator."""

    allocator: str
    device: str
    series: Series  # of what stays after a collection
    kept: Trend  # of that series
    collected: Trend  # of what collections free
    held: int
    freed: int  # by the last collection


def find_unattributed(heaps: Heaps) -> Iterator[UnattributedBytes]:
    captures, compared = heaps.captures, heaps.compared
    for counter in captures[-1].counters if len(compared) > 1 else ():
        readings = [reading for at in compared if (reading := _reading(counter, captures[at], heaps.reaches[at]))]
        if len(readings) < len(compared) or counter.allocator == NATIVE:  # the ledger's sites say more than its total
            continue
        least = policy.MIN_HOST_RATE if counter.device == "cpu" else policy.MIN_DEVICE_RATE
        least = least if heaps.counted else policy.MIN_UNCOUNTED_GAIN
        stayed, freed = zip(*readings, strict=True)
        series = heaps.series(stayed)
        kept, collected = trend_of(series, least), trend_of(heaps.running_total(freed[1:]), least)
        held = stayed[-1] - stayed[0] + kept.rate * (captures[compared[0]].reason == "first")
        yield UnattributedBytes(counter.allocator, counter.device, series, kept, collected, held, freed[-1])


def _reading(like: AllocatorTotals, capture: Capture, reach: Reachability) -> tuple[int, int] | None:
    """The unattributed bytes that outlive the collection after the capture, and those that it freed."""
    counter = next((c for c in capture.counters if (c.allocator, c.device) == (like.allocator, like.device)), None)
    if counter is None:
        return None
    sizes = [(at, _size(node, counter)) for at, node in enumerate(capture.graph.nodes)]
    unseen = counter.requested - sum(size for _, size in sizes)
    python = capture.garbage_bytes if counter.allocator == "malloc" else 0
    if counter.released is None:
        return unseen - python, 0
    # Garbage that the collection could not free is in the next capture too, and explained there.
    collectable = sum(size for at, size in sizes if size and at in reach.collectable)
    return unseen - (counter.released - collectable), max(0, counter.released - collectable - python)


def _size(node: Node, counter: AllocatorTotals) -> int:
    role, library, device = node.label.role, node.label.type, node.label.name
    if (
        role == "buffer"
        and device == counter.device
        and counter.allocator in ("malloc", library, *node.label.module.split())
    ):
        return node.size
    return 0


def with_unattributed(unseen: UnattributedBytes, observations: list[Observation], heaps: Heaps) -> list[Observation]:
    """Give the bytes to the objects that own them, or else an observation of their own."""
    if unseen.collected.lasting:
        cycles = [at for at, seen in enumerate(observations) if seen.freed_by_gc]
        share = facts.NativeShare(unseen.device, unseen.freed, unseen.collected)
        observations = divided(share, cycles, observations) or observations
    trend, on_host = unseen.kept, unseen.allocator == "malloc"
    if trend.state == "level":
        return observations
    if on_host and trend.rate < _host_overhead(heaps, observations):
        return _with_nodes_measured(trend, observations, _nodes_gained(heaps)) if trend.lasting else observations
    if trend.lasting:
        share = facts.NativeShare(unseen.device, unseen.held, trend)
        owners = [at for at, seen in enumerate(observations) if not (seen.freed_by_gc and unseen.freed)]
        overhead = _as_array_overhead(share, observations, heaps.lengths[-1]) if on_host else None
        if owned := overhead or divided(share, owners, observations):
            return owned
    name = fingerprint("unexplained", unseen.allocator, unseen.device.partition(":")[0])
    suspect = Suspect(
        name,
        "unexplained",
        recurs=trend.lasting,
        allocator=unseen.allocator,
        device=unseen.device,
        bytes_per_call=trend.rate,
    )
    seen = Observation(name, unseen.device, max(0, unseen.held), series=unseen.series, trend=trend, suspect=suspect)
    return [*observations, seen.with_facts(facts.Unattributed(unseen.allocator))]


def _host_overhead(heaps: Heaps, observations: list[Observation]) -> float:
    """The rate that malloc may show for other growth: autograd's nodes, the driver's tables, buffers' objects."""
    reserved = [sum(c.reserved for c in capture.counters if c.device != "cpu") for capture in _ends(heaps)]
    overhead = _nodes_gained(heaps) * policy.AUTOGRAD_NODE_HOST_BYTES
    overhead += max(0, reserved[1] - reserved[0]) * policy.BOOKKEEPING_SHARE / sum(heaps.lengths[-2:])
    visible = sum(seen.bytes_per_call or 0 for seen in observations if seen.device == "cpu")
    before, after = (object_bytes(capture.graph.nodes) for capture in _ends(heaps))
    overhead += max(0, after - before) / sum(heaps.lengths[-2:])  # the larger ones come from malloc
    host = heaps.captures[-1].host
    share = policy.BOOKKEEPING_SHARE + policy.SIZE_CLASS_SHARE * bool(host and host.malloc != "glibc")
    return max(policy.MIN_HOST_RATE + overhead, visible * share)


def _ends(heaps: Heaps) -> tuple[Capture, Capture]:
    return heaps.captures[heaps.compared[-3:][0]], heaps.captures[heaps.compared[-1]]


def _nodes_gained(heaps: Heaps) -> float:
    """Autograd nodes for each call."""
    nodes = [sum(node.members for node in end.graph.nodes if node.label.role == "autograd") for end in _ends(heaps)]
    return max(0, nodes[1] - nodes[0]) / sum(heaps.lengths[-2:])


def _with_nodes_measured(malloc: Trend, observations: list[Observation], nodes: float) -> list[Observation]:
    """Nodes differ in size. Where they are what malloc's total gains, it gives their mean in place of the estimate."""
    if not nodes or malloc.rate > nodes * policy.AUTOGRAD_NODE_HOST_BYTES:
        return observations
    ratio = malloc.rate / (nodes * AUTOGRAD_NODE_BYTES)
    return [
        _scaled(seen, ratio) if seen.grows and seen.fact(facts.Buffers) == facts.NODES else seen
        for seen in observations
    ]


def _scaled(seen: Observation, ratio: float) -> Observation:
    trend = replace(seen.trend, rate=round(seen.trend.rate * ratio))
    freed = seen.bytes_freed and round(seen.bytes_freed * ratio)
    return replace(seen.with_freed(freed), bytes_held=round(seen.bytes_held * ratio), trend=trend)


def _as_array_overhead(
    share: facts.NativeShare, observations: list[Observation], calls: int
) -> list[Observation] | None:
    """None, unless enough tensors pile up to take these bytes for themselves."""
    counts = [0 if seen.has(facts.ThroughNative) else gained(seen).arrays for seen in observations]
    if share.trend.rate * calls > sum(counts) * policy.ARRAY_HOST_BYTES:
        return None
    found, largest = list(observations), counts.index(max(counts))
    for at, (seen, count) in enumerate(zip(observations, counts, strict=True)):
        part = _part(share, count, sum(counts))
        if (part.trend.rate >= policy.MIN_HOST_RATE or at == largest) and seen.grows:
            # Where the data is small enough to pass for a record, the overhead is the leak.
            if seen.device == share.device and seen.trend.rate <= policy.MAX_RECORD_RATE:
                seen = replace(credit(seen, part), facts=seen.facts)
            found[at] = seen.with_facts(facts.ArrayOverhead(part.trend))
    return found


def divided(
    share: facts.NativeShare, candidates: list[int], observations: list[Observation]
) -> list[Observation] | None:
    """Share the bytes among the candidates that are most likely to own them; None if none is."""
    owners = {at: observations[at] for at in candidates}
    native = {at: seen for at, seen in owners.items() if seen.has(facts.ThroughNative) and seen.device == share.device}
    options = (
        {at: seen.bytes_per_call or 0 for at, seen in native.items()},
        {at: gained(seen).finalizers for at, seen in owners.items()},
        {at: gained(seen).handles for at, seen in owners.items() if share.trend.rate >= policy.MIN_HANDLE_RATE},
    )
    weights = next((option for option in options if any(option.values())), None)
    if weights is None:
        return None
    return [
        credit(seen, _part(share, weights[at], sum(weights.values()))) if weights.get(at) else seen
        for at, seen in enumerate(observations)
    ]


def _part(share: facts.NativeShare, weight: int, total: int) -> facts.NativeShare:
    trend = replace(share.trend, rate=share.trend.rate * weight // total)
    return replace(share, size=share.size * weight // total, trend=trend)
