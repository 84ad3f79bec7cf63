"""Why a request ran out of memory, from byte figures alone."""

from dataclasses import dataclass
from typing import Literal

from letgo._model.units import MIB, format_bytes

Cause = Literal["leak", "garbage", "fragmentation", "other_process", "too_large"]

_SEGMENT = 20 * MIB  # the most that PyTorch adds to a request when it asks the driver
# Every job has some gaps and some overhead. Below these shares of its memory they are not why it died.
_ORDINARY = {"leak": 0.01, "garbage": 0.01, "fragmentation": 0.05, "other_process": 0.10}


@dataclass(frozen=True)
class Shortage:
    """One device at the moment of a failed request."""

    requested: int
    allocated: int
    reserved: int
    device_free: int | None = None
    leaked: int = 0  # of allocated: grows with each step
    garbage: int = 0  # of allocated: waits for the collector
    foreign: int = 0  # in use on the device, and not by this allocator
    cap: int | None = None  # a per-process limit on reserved, where it is known

    @property
    def capped(self) -> bool:
        """The device had room, so something else said no."""
        return self.device_free is not None and self.device_free >= self.requested + _SEGMENT

    @property
    def idle(self) -> int:
        return max(self.reserved - self.allocated, 0)

    @property
    def missing(self) -> int:
        """How many more bytes would have let the request through."""
        room = 0 if self.capped else self.device_free or 0
        if self.cap is not None:
            room = min(max(self.cap - self.reserved, 0), self.cap if self.device_free is None else self.device_free)
        return max(self.requested - room, 1)


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    summary: str
    details: tuple[str, ...]
    fix: str


def cause_of(shortage: Shortage) -> Cause:
    """The largest avoidable use of memory, if the request would have fitted without the avoidable ones."""
    uses: dict[Cause, int] = {
        "leak": shortage.leaked,
        "garbage": shortage.garbage,
        "fragmentation": shortage.idle,
        "other_process": 0 if shortage.capped else shortage.foreign,
    }
    whole = shortage.reserved + uses["other_process"]
    notable = {cause: size for cause, size in uses.items() if size > _ORDINARY[cause] * whole}
    if sum(notable.values()) < shortage.missing:
        return "too_large"
    return max(notable, key=notable.__getitem__)


def diagnose(shortage: Shortage, device: str) -> Diagnosis:
    cause = cause_of(shortage)
    reason, fix = {
        "leak": (f"a leak holds {format_bytes(shortage.leaked)}", "Mend the leak."),
        "garbage": (
            f"{format_bytes(shortage.garbage)} was waiting to be freed",
            "Break the reference cycle. Until then, letgo.guard() collects before memory runs out.",
        ),
        "fragmentation": (
            f"{format_bytes(shortage.idle)} was reserved and free, but in pieces that could not serve it",
            "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
        ),
        "other_process": (
            f"{format_bytes(shortage.foreign)} of the device was in use outside this allocator",
            "See who in nvidia-smi, and stop or move that process.",
        ),
        "too_large": (
            "the job needs more than there is",
            "Use a smaller batch or sequence, activation checkpointing, lower precision or sharding.",
        ),
    }[cause]
    summary = f"a request of {format_bytes(shortage.requested)} failed on {device}: {reason}"
    return Diagnosis(cause, summary, _details(shortage, cause), fix)


def _details(shortage: Shortage, cause: Cause) -> tuple[str, ...]:
    state = f"{format_bytes(shortage.allocated)} was allocated and {format_bytes(shortage.reserved)} reserved"
    free = "" if shortage.device_free is None else f"; the device had {format_bytes(shortage.device_free)} free"
    details = [f"At that moment {state}{free}."]
    if shortage.capped:
        details.append(
            "The device had room, so the limit was most likely a per-process cap (set_per_process_memory_fraction)."
        )
    if cause == "too_large" and (wasted := shortage.leaked + shortage.garbage):
        details.append(f"Freeing the {format_bytes(wasted)} that leaks would not have changed that.")
    return tuple(details)
