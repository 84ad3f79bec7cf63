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
from letgo._observe.native.growth import NativeGrowth, matters
from letgo._observe.native.origins import Origin
from letgo._observe.ownership import credit, gained

_MAX_CULPRITS = 6


def with_native_growth(
    rises: Sequence[NativeGrowth], observations: Sequence[Observation], collected: bool, strict: bool
) -> list[Observation]:
    """With `collected`, a collection followed each capture, so what stayed is not garbage that it frees."""
    found, own = list(observations), []
    loops = [seen for seen in observations if seen.freed_by_gc]
    for rise in rises:
        if rise.as_garbage and any(_made_by(loop, rise.as_garbage.origin) for loop in loops):
            rise = rise.as_garbage
        elif not matters(rise, strict):
            continue
        candidates = {at: seen for at, seen in enumerate(observations) if _may_own(seen, rise, collected)}
        for at, part in _divide(rise, candidates).items():
            if at is None:
                own.append(_observe(part))
                continue
            certain = collected and part.collected and _made_by(found[at], part.origin)
            owner = credit(found[at], facts.NativeShare(part.device, part.size, part.trend, part.origin.name, certain))
            found[at] = replace(owner, culprits=owner.culprits + _culprits(part))
    return found + own


def _may_own(seen: Observation, rise: NativeGrowth, collected: bool) -> bool:
    if rise.collected:
        return seen.freed_by_gc
    if seen.freed_by_gc and collected:
        return False
    if rise.rising:
        return bool(gained(seen).finalizers or gained(seen).handles)
    return seen.holder == "cycle" and not seen.grows  # what a recurring cycle owns would rise with it


def _divide(rise: NativeGrowth, candidates: dict[int, Observation]) -> dict[int | None, NativeGrowth]:
    """Each candidate's part of the rise. None has what no object owns."""
    parts: dict[int | None, Counter[Origin]] = {}
    for origin, size in rise.origins.items():
        weights = _makers(origin, candidates) or _likely_owners(rise, candidates) or {None: 1}
        for at, weight in weights.items():
            parts.setdefault(at, Counter())[origin] += size * weight // sum(weights.values())
    total = max(1, sum(part.total() for part in parts.values()))
    return {
        at: replace(
            rise,
            trend=replace(rise.trend, rate=rise.trend.rate * part.total() // total),
            size=rise.size * part.total() // total,
            origins=dict(part.most_common()),
        )
        for at, part in parts.items()
    }


def _observe(rise: NativeGrowth) -> Observation:
    origin, cache = rise.origin, "" if rise.collected else _cache(rise)
    fate = "cycle" if rise.collected else "unknown_holder" if rise.trend.lasting and not cache else "retained"
    name = fingerprint(NATIVE, fate, *origin.identity)
    return Observation(
        name,
        rise.device,
        rise.size,
        "cycle" if rise.collected else "unknown",
        trend=rise.trend,
        culprits=_culprits(rise),
        suspect=Suspect(name, "native", recurs=rise.trend.lasting),
    ).with_facts(facts.NativeOrigin(origin.name, origin.chain), facts.LibraryCache(cache) if cache else None)


def _cache(rise: NativeGrowth) -> str:
    return NATIVE_CACHES.get((rise.origin.library, rise.origin.framework), "")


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


def _likely_owners(rise: NativeGrowth, candidates: dict[int, Observation]) -> dict[int | None, int]:
    """Objects that may free native memory, and that come as often as the blocks do."""
    if not rise.trend.lasting or (_cache(rise) and not rise.collected):
        return {}
    for count in attrgetter("finalizers"), attrgetter("handles"):
        counts: dict[int | None, int] = {
            at: count(gained(seen)) for at, seen in candidates.items() if count(gained(seen))
        }
        if fitting := {at: each for at, each in counts.items() if rise.blocks % each == 0 or each % rise.blocks == 0}:
            return fitting
    # An extension's object may free memory as it dies, and show no finalizer.
    recurring = (at for at, seen in candidates.items() if seen.trend.lasting and seen.device == rise.device)
    return dict.fromkeys(recurring, 1) if rise.collected else {}


def _culprits(rise: NativeGrowth) -> tuple[Culprit, ...]:
    """Each stack's allocating line comes before any stack's callers."""
    lines = [culprit for origin in rise.origins for culprit in origin.culprits]
    return tuple(dict.fromkeys(sorted(lines, key=lambda culprit: culprit.caller)))[:_MAX_CULPRITS]
