"""Growth with no visible holder that is not a leak of its own: GPU libraries' caches, and native objects' host side."""

from collections.abc import Sequence
from dataclasses import replace

from letgo._model.capture import Capture
from letgo._model.units import KIB, MIB, format_bytes
from letgo._observe.lead import Lead
from letgo._observe.native.flows import Flow, firsts_in
from letgo._observe.trend import Clock

# At most, with room to spare: a cuFFT plan takes about 500 KiB of the host's memory, and a cuDNN plan 60 KiB.
_PLAN_BYTES, _BLOCK_BYTES = MIB, 8 * KIB
_WORKSPACE_BYTES = 64 * MIB  # cuBLAS's is 32 MiB
_FEW_KERNELS = 16


def without_caches(
    leads: Sequence[Lead], flows: Sequence[Flow], captures: Sequence[Capture], clock: Clock
) -> list[Lead]:
    if not clock.calls:
        return list(leads)
    firsts, calls = firsts_in(captures, clock), clock.calls[-1]
    kept = list(leads)
    for at, lead in reversed(list(enumerate(leads))):
        if lead.suspect.shape != "unexplained":
            continue
        gain, unit = lead.suspect.bytes_per_call * calls, lead.finding.unit if clock.counted else "capture"
        rate = f"{format_bytes(lead.suspect.bytes_per_call)} per {unit}"
        if lead.suspect.allocator == "torch" and gain <= firsts.streams * _WORKSPACE_BYTES:
            kept[at] = _as_cache(lead, rate, "new streams", "cuBLAS keeps a workspace for each", unsettled=True)
        elif lead.suspect.allocator != "malloc":
            continue
        elif gain <= _host_side(flows) and (owner := _largest_native(kept)) is not None:
            kept[owner] = kept[owner].with_finding(
                details=(*kept[owner].finding.details, f"It also keeps {rate} on cpu.")
            )
            del kept[at]
        elif firsts.shapes and gain <= max(firsts.shapes, calls) * _PLAN_BYTES:
            kept[at] = _as_cache(lead, rate, "new shapes", "libraries keep code and plans for each, up to a bound")
        elif 0 < firsts.kernels <= max(_FEW_KERNELS, calls // 2):  # one for every call is a compiler's doing
            kept[at] = _as_cache(lead, rate, "new kernels", "CUDA loads the code of each on first use", unsettled=True)
    return kept


def _host_side(flows: Sequence[Flow]) -> int:
    """What the driver and the libraries may keep on the host for the blocks that the last interval left."""
    lasting = (flow for flow in flows if flow.trend.state == "lasting" and not flow.collected)
    return sum(flow.blocks * (_PLAN_BYTES if flow.origin.from_vendor else _BLOCK_BYTES) for flow in lasting)


def _largest_native(leads: Sequence[Lead]) -> int | None:
    places = (at for at, lead in enumerate(leads) if lead.suspect.shape == "native" and lead.suspect.recurs)
    return max(places, key=lambda at: leads[at].finding.bytes_held, default=None)


def _as_cache(lead: Lead, rate: str, novelty: str, reason: str, unsettled: bool = False) -> Lead:
    detail = f"It rises by {rate} while the GPU meets {novelty}, and {reason}. To rule out a leak, repeat one input."
    lead = lead.with_finding(
        kind="retained",
        severity="note",
        summary="probably in the caches of the GPU's libraries",
        bytes_per_call=None,
        details=(detail,),
        fix="",
    )
    return replace(lead, unsettled=unsettled)
