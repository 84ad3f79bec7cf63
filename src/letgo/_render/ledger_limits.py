"""What the ledger could not see, and how to let it."""

from collections.abc import Iterator

from letgo._model.ledger import Ledger
from letgo._model.report import Limit

_MISSED = "so memory outside the frameworks' allocators has no stacks, and only the driver's totals show it"


def ledger_limits(ledger: Ledger, needed: bool = False) -> Iterator[Limit]:
    """With `needed` the ledger is the only evidence, so nothing can pass without it."""
    missed = "so no allocation was seen" if needed else _MISSED
    if ledger.state in ("no_cupti", "no_driver"):
        cause = ledger.reason or "the CUDA driver is too old"
        advice = "Install nvidia-cuda-cupti (nvidia-cuda-cupti-cu12 for CUDA 12), or set LETGO_CUPTI to a libcupti."
        yield Limit("no_cupti", f"The CUDA ledger could not start ({cause}), {missed}. {advice}", needed)
    if ledger.state == "aside":
        message = f"The CUDA ledger stood aside for {ledger.reason}, {missed}. Run once without it."
        yield Limit("ledger_aside", message, needed)
    if ledger.state == "idle":
        message = f"The CUDA ledger was not running, {missed}. It starts with `letgo run`, `check` or `scope`."
        yield Limit("ledger_idle", message)
    if ledger.dropped:
        message = f"The CUDA ledger was full, and left out {ledger.dropped:,} allocations. Watch a shorter run."
        yield Limit("ledger_full", message, inconclusive=True)
    if any(not reading.used for reading in ledger.readings):
        message = "NVML (libnvidia-ml.so.1) did not answer, so the account lacks the context and the driver's total."
        yield Limit("no_nvml", message)
    elif any(not reading.process for reading in ledger.readings):
        message = (
            "The driver does not say which of the GPU's processes is this one, so the account cannot set the others "
            "apart. In a container, share the host's process ids."
        )
        yield Limit("shared_device", message)
    if needed and ledger.status < 0 and ledger.state == "recording":
        message = (
            f"{ledger.program} was killed or is still running. Its ledger ends {ledger.now.time / 1e6:.1f} s after "
            "CUDA started, and what it would have freed at exit counts as not freed."
        )
        yield Limit("ledger_unfinished", message)
