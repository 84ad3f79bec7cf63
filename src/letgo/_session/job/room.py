"""How many bytes a leak has left to fill on each device."""

from collections.abc import Iterable
from typing import Any

from letgo._capture.backends.torch_cuda import size_and_cap
from letgo._capture.host import free_host_memory
from letgo._capture.process import read_counters


def room_on(devices: Iterable[str], torch: Any) -> dict[str, int]:
    """Asks the driver, so it is for the program's own thread, outside a CUDA graph capture."""
    room = {"cpu": free_host_memory()}
    for counter in read_counters():
        if counter.allocator == "torch" and counter.device in devices and torch is not None:
            index = int(counter.device.partition(":")[2])
            free, total = torch.cuda.mem_get_info(index)
            cap = size_and_cap(torch, index)[1] or total
            # A step needs its peak, not only what it leaves.
            peak = torch.cuda.max_memory_allocated(index)
            room[counter.device] = max(0, min(free + counter.reserved, cap) - peak)
    return room
