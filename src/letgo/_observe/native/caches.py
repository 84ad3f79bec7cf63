"""Growth with no visible holder that is not a leak of its own: GPU libraries' caches, and native objects' host side."""

from collections.abc import Sequence

from letgo._judge import policy
from letgo._model import facts
from letgo._model.observation import Observation
from letgo._observe.heap.heaps import Heaps
from letgo._observe.native.growth import NativeGrowth, firsts_in


def with_caches_named(
    observations: Sequence[Observation], rises: Sequence[NativeGrowth], heaps: Heaps
) -> list[Observation]:
    if not heaps.lengths:
        return list(observations)
    firsts, calls = firsts_in(heaps), heaps.lengths[-1]
    kept = list(observations)
    for at, seen in reversed(list(enumerate(observations))):
        if not (unseen := seen.fact(facts.Unattributed)):
            continue
        gain = seen.trend.rate * calls
        if unseen.allocator == "torch" and gain <= firsts.streams * policy.WORKSPACE_BYTES:
            kept[at] = seen.with_facts(facts.GpuWarmUp("streams"))
        elif unseen.allocator != "malloc":
            continue
        elif gain <= _host_side(rises) and (owner := _largest_native(kept)) is not None:
            kept[owner] = kept[owner].with_facts(facts.AlsoHolds(seen.device, seen.bytes_held, seen.trend))
            del kept[at]
        elif firsts.shapes and gain <= max(firsts.shapes, calls) * policy.PLAN_HOST_BYTES:
            kept[at] = seen.with_facts(facts.GpuWarmUp("shapes"))
        elif 0 < firsts.kernels <= max(policy.MAX_NEW_KERNELS, calls // 2):  # one for every call is a compiler's doing
            kept[at] = seen.with_facts(facts.GpuWarmUp("kernels"))
    return kept


def _host_side(rises: Sequence[NativeGrowth]) -> int:
    """What the driver and the libraries may keep on the host for the blocks that the last interval left."""
    lasting = (rise for rise in rises if rise.trend.lasting and not rise.collected)
    return sum(
        rise.blocks * (policy.PLAN_HOST_BYTES if rise.origin.from_vendor else policy.BLOCK_HOST_BYTES)
        for rise in lasting
    )


def _largest_native(observations: Sequence[Observation]) -> int | None:
    places = (at for at, seen in enumerate(observations) if seen.has(facts.NativeOrigin) and seen.trend.lasting)
    return max(places, key=lambda at: observations[at].bytes_held, default=None)
