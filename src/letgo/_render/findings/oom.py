"""The words for a request that ran out of memory."""

from letgo._model.facts import FailedRequest
from letgo._model.judgement import Judgement
from letgo._model.shortage import Shortage
from letgo._model.units import format_bytes

FIXES = {
    "leak": "Mend the leak.",
    "garbage": "Break the reference cycle. Until then, letgo.guard() collects before memory runs out.",
    "fragmentation": "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "other_process": "See who in nvidia-smi, and stop or move that process.",
    "too_large": "Use a smaller batch or sequence, activation checkpointing, lower precision or sharding.",
}


def summary(shortage: Shortage, cause: str, device: str) -> str:
    reason = {
        "leak": f"a leak holds {format_bytes(shortage.leaked)}",
        "garbage": f"{format_bytes(shortage.garbage)} was waiting to be freed",
        "fragmentation": f"{format_bytes(shortage.idle)} was reserved and free, but in pieces that could not serve it",
        "other_process": f"{format_bytes(shortage.foreign)} of the device was in use outside this allocator",
        "too_large": "the job needs more than there is",
    }[cause]
    size = f" of {format_bytes(shortage.requested)}" if shortage.requested else ""
    return f"a request{size} failed on {device}: {reason}"


def details(failure: FailedRequest, judgement: Judgement) -> tuple[str, ...]:
    shortage, later, too_large = failure.shortage, failure.later_steps, judgement.cause == "too_large"
    state = f"{format_bytes(shortage.allocated)} was allocated and {format_bytes(shortage.reserved)} reserved"
    free = "" if shortage.device_free is None else f"; the device had {format_bytes(shortage.device_free)} free"
    found = [f"At that moment {state}{free}."]
    if shortage.capped:
        found.append(
            "The device had room, so the limit was most likely a per-process cap (set_per_process_memory_fraction)."
        )
    if too_large and (wasted := shortage.leaked + shortage.garbage):
        found.append(f"Freeing the {format_bytes(wasted)} that leaks would not have changed that.")
    if failure.count > 1:
        found.append(f"{failure.count:,} requests failed in all; this was number {failure.number:,}.")
    if later > 0:
        found.append(f"The program went on for {later:,} more step{'s' * (later > 1)}.")
    if too_large and not failure.compared:
        found.append("It came too early for growth to be seen: check that the largest holders are meant to be so.")
    return tuple(found)
