"""The words for what the ledger shows of a program that is not Python."""

from dataclasses import replace

from letgo._model.facts import NativeBlocks, NativeOrigin
from letgo._model.report import Finding
from letgo._model.units import format_bytes

_OOM_FIXES = {"too_large": "Ask for less at a time, or free other blocks first."}


def with_blocks(finding: Finding, origin: NativeOrigin, blocks: NativeBlocks) -> Finding:
    amount, pile = _product(finding.bytes_held, blocks.count), blocks.pile
    place = "of page-locked host memory" if finding.device == "cpu" else f"on {finding.device}"
    fate, detail, fix = ", held to the end with no sign of a leak", "", ""
    if pile and pile.fate == "freed":
        fate = " piled up, then went in a burst"
        detail = f"half was gone {_duration(pile.ended.time - pile.topped.time)} later"
        fix = (
            "Free each block when its call is done with it. A finalizer runs when the host's heap fills, and "
            "device memory does not fill it."
        )
    elif pile:
        fate = ", and never freed"
        detail = (
            f"was still there when {'its context was destroyed' if pile.fate == 'reclaimed' else 'the ledger ended'}"
        )
        fix = "Free the block on every path out of the call, the error paths included."
    rise = [f"It rose for {_duration(pile.topped.time - pile.began.time)}, and {detail}."] if pile else []
    summary = f"{amount} {place} from {origin.name}{fate}"
    return replace(finding, summary=summary, details=(*stack_of(origin), *rise), fix=fix)


def with_origin(oom: Finding, origin: NativeOrigin) -> Finding:
    """A failed request that no framework made, so advice about batches does not apply."""
    details = f"The request came from {origin.name}.", *stack_of(origin), *oom.details
    return replace(oom, details=details, fix=_OOM_FIXES.get(oom.cause, oom.fix))


def stack_of(origin: NativeOrigin) -> list[str]:
    return [f"Stack: {' < '.join(origin.chain)}"] if len(origin.chain) > 1 else []


def _product(size: int, count: int) -> str:
    if count <= 1:
        return format_bytes(size)
    return f"{format_bytes(size / count).replace('.0 ', ' ')} x {count:,} = {format_bytes(size)}"


def _duration(microseconds: int) -> str:
    return f"{microseconds / 1e6:.1f} s" if microseconds >= 1e6 else f"{microseconds / 1e3:.0f} ms"
