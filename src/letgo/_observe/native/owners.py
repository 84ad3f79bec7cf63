"""Gives the ledger's native memory to the objects that own it, or else an observation of its own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from letgo._catalogue.native_caches import NATIVE_CACHES
from letgo._model import facts
from letgo._model.ledger import NATIVE
from letgo._model.observation import Observation
from letgo._model.report import Culprit, fingerprint
from letgo._model.suspect import Suspect
from letgo._observe.native.flows import Flow, matters
from letgo._observe.native.origins import Origin
from letgo._observe.ownership import credit, gained

_MAX_CULPRITS = 6


def with_flows(
    flows: Sequence[Flow], observations: Sequence[Observation], collected: bool, strict: bool
) -> list[Observation]:
    """With `collected`, a collection followed each capture, so what stayed is not garbage that it frees."""
    found, own = list(observations), []
    loops = [seen for seen in observations if seen.freed_by_gc]
    for flow in flows:
        if flow.as_garbage and any(_made_by(loop, flow.as_garbage.origin) for loop in loops):
            flow = flow.as_garbage
        elif not matters(flow, strict):
            continue
        candidates = {at: seen for at, seen in enumerate(observations) if _may_own(seen, flow, collected)}
        for at, part in _divide(flow, candidates).items():
            if at is None:
                own.append(_observe(part))
                continue
            certain = collected and part.collected and _made_by(found[at], part.origin)
            owner = credit(found[at], facts.NativeShare(part.device, part.size, part.trend, part.origin.name, certain))
            found[at] = replace(owner, culprits=owner.culprits + _culprits(part))
    return found + own


def _may_own(seen: Observation, flow: Flow, collected: bool) -> bool:
    if flow.collected:
        return seen.freed_by_gc
    if seen.freed_by_gc and collected:
        return False
    return bool(gained(seen).finalizers or gained(seen).handles) if flow.rising else seen.holder == "cycle"


def _divide(flow: Flow, candidates: dict[int, Observation]) -> dict[int | None, Flow]:
    """Each candidate's part of the flow. None has what no object owns."""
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


def _observe(flow: Flow) -> Observation:
    origin, cache = flow.origin, "" if flow.collected else _cache(flow)
    fate = "cycle" if flow.collected else "unknown_holder" if flow.trend.lasting and not cache else "retained"
    name = fingerprint(NATIVE, fate, *origin.identity)
    return Observation(
        name,
        flow.device,
        flow.size,
        "cycle" if flow.collected else "unknown",
        trend=flow.trend,
        culprits=_culprits(flow),
        suspect=Suspect(name, "native", recurs=flow.trend.lasting),
    ).with_facts(facts.NativeOrigin(origin.name, origin.chain), facts.LibraryCache(cache) if cache else None)


def _cache(flow: Flow) -> str:
    return NATIVE_CACHES.get((flow.origin.library, flow.origin.framework), "")


def _made_by(seen: Observation, origin: Origin) -> bool:
    paths = (seen.suspect.path, *seen.suspect.other_paths)
    nodes = (node for path in paths for reference in path for node in (reference.holder, reference.target))
    return any(map(origin.may_belong_to, nodes))


def _makers(origin: Origin, candidates: dict[int, Observation]) -> dict[int | None, int]:
    """The candidates whose class is on the stack, by how many objects each gains. Those that gain none come last."""
    counts = {
        at: gained(seen).finalizers or gained(seen).handles for at, seen in candidates.items() if _made_by(seen, origin)
    }
    return {at: count or 1 for at, count in counts.items() if count or not any(counts.values())}


def _likely_owners(flow: Flow, candidates: dict[int, Observation]) -> dict[int | None, int]:
    """Objects that may free native memory, and that come as often as the blocks do."""
    if flow.trend.state != "lasting" or (_cache(flow) and not flow.collected):
        return {}
    for count in attrgetter("finalizers"), attrgetter("handles"):
        counts: dict[int | None, int] = {
            at: count(gained(seen)) for at, seen in candidates.items() if count(gained(seen))
        }
        if fitting := {at: each for at, each in counts.items() if flow.blocks % each == 0 or each % flow.blocks == 0}:
            return fitting
    # An extension's object may free memory as it dies, and show no finalizer.
    recurring = (at for at, seen in candidates.items() if seen.trend.lasting and seen.device == flow.device)
    return dict.fromkeys(recurring, 1) if flow.collected else {}


def _culprits(flow: Flow) -> tuple[Culprit, ...]:
    """Each stack's allocating line comes before any stack's callers."""
    lines = [culprit for origin in flow.origins for culprit in origin.culprits]
    return tuple(dict.fromkeys(sorted(lines, key=lambda culprit: culprit.caller)))[:_MAX_CULPRITS]
