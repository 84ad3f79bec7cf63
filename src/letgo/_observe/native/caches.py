"""Growth with no visible holder that is not a leak of its own: GPU libraries' caches, and native objects' host side."""

from collections.abc import Sequence

from letgo._model import facts
from letgo._model.observation import Observation
from letgo._model.units import KIB, MIB
from letgo._observe.heap.heaps import Heaps
from letgo._observe.native.flows import Flow, firsts_in

# At most, with room to spare: a cuFFT plan takes about 500 KiB of the host's memory, and a cuDNN plan 60 KiB.
_PLAN_BYTES, _BLOCK_BYTES = MIB, 8 * KIB
_WORKSPACE_BYTES = 64 * MIB  # cuBLAS's is 32 MiB
_FEW_KERNELS = 16


def with_caches_named(observations: Sequence[Observation], flows: Sequence[Flow], heaps: Heaps) -> list[Observation]:
    if not heaps.lengths:
        return list(observations)
    firsts, calls = firsts_in(heaps), heaps.lengths[-1]
    kept = list(observations)
    for at, seen in reversed(list(enumerate(observations))):
        if not (unseen := seen.fact(facts.Unattributed)):
            continue
        gain = seen.trend.rate * calls
        if unseen.allocator == "torch" and gain <= firsts.streams * _WORKSPACE_BYTES:
            kept[at] = seen.with_facts(facts.GpuWarmUp("streams"))
        elif unseen.allocator != "malloc":
            continue
        elif gain <= _host_side(flows) and (owner := _largest_native(kept)) is not None:
            kept[owner] = kept[owner].with_facts(facts.AlsoHolds(seen.device, seen.bytes_held, seen.trend))
            del kept[at]
        elif firsts.shapes and gain <= max(firsts.shapes, calls) * _PLAN_BYTES:
            kept[at] = seen.with_facts(facts.GpuWarmUp("shapes"))
        elif 0 < firsts.kernels <= max(_FEW_KERNELS, calls // 2):  # one for every call is a compiler's doing
            kept[at] = seen.with_facts(facts.GpuWarmUp("kernels"))
    return kept


def _host_side(flows: Sequence[Flow]) -> int:
    """What the driver and the libraries may keep on the host for the blocks that the last interval left."""
    lasting = (flow for flow in flows if flow.trend.state == "lasting" and not flow.collected)
    return sum(flow.blocks * (_PLAN_BYTES if flow.origin.from_vendor else _BLOCK_BYTES) for flow in lasting)


def _largest_native(observations: Sequence[Observation]) -> int | None:
    places = (at for at, seen in enumerate(observations) if seen.has(facts.NativeOrigin) and seen.trend.lasting)
    return max(places, key=lambda at: observations[at].bytes_held, default=None)
