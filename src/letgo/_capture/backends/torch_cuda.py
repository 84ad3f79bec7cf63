"""PyTorch's CUDA allocator, through its private APIs. Nothing here starts CUDA or makes a context."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from letgo._capture.backends.torch_origins import inductor_left_alone
from letgo._capture.labels import loaded


def observe_cuda_ooms(torch: Any, observer: Callable[[int, int, int, int], None]) -> None:
    """Call it with (device, size, limit, free) before each CUDA OOM is raised, once the program has started CUDA.

    Python has no observer for what `throw_on_cudamalloc_oom` rejects.
    """

    def attach() -> None:
        with suppress(RuntimeError):  # cudaMallocAsync and pluggable allocators have no observers
            torch._C._cuda_attach_out_of_memory_observer(observer)

    if hasattr(torch._C, "_cuda_attach_out_of_memory_observer"):
        torch.cuda._lazy_call(attach)


def is_capturing_graph() -> bool:
    """Whether this thread is recording a CUDA graph. Asking makes no context."""
    core: Any = loaded("torch").get("_C")
    if not loaded("torch.cuda").get("_initialized") or core._cuda_isInBadFork():
        return False
    return bool(core._cuda_hasPrimaryContext(core._cuda_getDevice()) and core._cuda_isCurrentStreamCapturing())


def _is_started(torch: Any) -> bool:
    return bool(loaded("torch.cuda").get("_initialized")) and not torch._C._cuda_isInBadFork()


def _has_segments(torch: Any) -> bool:
    return _is_started(torch) and torch._C._cuda_getAllocatorBackend() == "native"


def segments(torch: Any) -> list[dict[str, Any]]:
    if not _has_segments(torch):
        return []
    with inductor_left_alone(torch):
        try:
            snapshot = torch._C._cuda_memorySnapshot((0, 0, False))  # all pools, and none of the events
        except (RuntimeError, TypeError):  # in older releases the events cannot be left out
            snapshot = torch.cuda.memory._snapshot()
    return list(snapshot["segments"])


def recorded_segments(torch: Any) -> list[dict[str, Any]]:
    """The segments with their blocks' stacks, if the program has turned the memory history on."""
    return segments(torch) if _has_segments(torch) and torch._C._cuda_isHistoryEnabled() else []


def cuda_totals(torch: Any) -> Iterator[tuple[int, int, int, int]]:
    """(device, allocated, reserved, requested) for each device that has a context."""
    for device, stats in _statistics(torch):
        allocated, reserved = (stats[name]["all"]["current"] for name in ("allocated_bytes", "reserved_bytes"))
        requested = stats.get("requested_bytes", {}).get("all", {}).get("current") or allocated
        yield device, allocated, reserved, requested


def pinned_bytes(torch: Any) -> int:
    """The page-locked host memory that torch keeps, in use or cached. Releases before 2.7 do not say."""
    if not _is_started(torch) or not hasattr(torch._C, "_cuda_hostMemoryStats"):
        return 0
    stats = torch._C._cuda_hostMemoryStats()
    return int(max(stats.get(name, {}).get("current", 0) for name in ("reserved_bytes", "allocated_bytes")))


def rejecting_devices(torch: Any) -> list[int]:
    """Where `throw_on_cudamalloc_oom` has rejected a request. Its error names no device."""
    return [device for device, stats in _statistics(torch) if stats.get("num_oom_rejections")]


def _statistics(torch: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    for device in range(torch._C._cuda_getDeviceCount() if _is_started(torch) else 0):
        if torch._C._cuda_hasPrimaryContext(device):
            yield device, torch._C._cuda_memoryStats(device)


def current_device(torch: Any) -> int | None:
    return int(torch._C._cuda_getDevice()) if _is_started(torch) else None


def size_and_cap(torch: Any, device: int) -> tuple[int, int | None]:
    """The bytes of a device that is in use, and the share of them that this process is held to."""
    total = int(torch.cuda.get_device_properties(device).total_memory)
    if not hasattr(torch._C, "_cuda_getMemoryFraction"):  # before torch 2.6, only an OOM's own message tells the cap
        return total, None
    fraction = torch._C._cuda_getMemoryFraction(device)
    return total, int(total * fraction) if 0 < fraction < 1 else None
