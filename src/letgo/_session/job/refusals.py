"""Describes requests for memory that failed: from PyTorch's allocator, or from the exception that ended the program."""

import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

from letgo._capture.backends.torch_cuda import current_device, rejecting_devices, size_and_cap
from letgo._capture.labels import OWN_FOLDER
from letgo._capture.process import read_counters
from letgo._capture.totals import total_of
from letgo._model.history import Frame
from letgo._model.logbook import Refusal
from letgo._model.report import Culprit
from letgo._model.stacks import allocation_culprits, is_plumbing
from letgo._session.job.oom_errors import OomError, read_oom

_MAX_CHAIN = 16


def allocator_refusal(torch: Any, index: int, size: int, limit: int, free: int, frame: FrameType | None) -> Refusal:
    """From the arguments of an OOM observer. `limit` is the device's size, unless the process is capped."""
    device = f"cuda:{index}"
    allocated, reserved = _totals(device, "torch")
    total = int(torch.cuda.get_device_properties(index).total_memory)
    stack = _lines(traceback.walk_stack(frame) if frame else ())
    return Refusal(device, size, allocated, reserved, free, total, limit if 0 < limit < total else None, stack)


def fatal_refusal(levels: Mapping[str, int]) -> Refusal | None:
    """The failed request behind the exception that ended the program, if there is one."""
    for error in _chain(vars(sys).get("last_value")):
        if (said := read_oom(error)) and (device := _device_of(said, levels)):
            allocated, reserved = _totals(device)
            stack = _lines(reversed(list(traceback.walk_tb(error.__traceback__))))
            if said.on_host:
                return Refusal(device, said.requested or 0, allocated, allocated, stack=stack)
            total, cap = None, said.cap
            if said.library == "torch" and any(_totals(device, "torch")):
                total, cap = size_and_cap(sys.modules["torch"], int(device.partition(":")[2]))
            return Refusal(device, said.requested or 0, allocated, reserved, said.free, total, cap, stack)
    return None


def _device_of(error: OomError, levels: Mapping[str, int]) -> str:
    """The one that it names, or else the fullest of those that it can mean. "" if no GPU is in use."""
    if error.on_host:
        return "cpu"
    if error.gpu is not None:
        return f"cuda:{error.gpu}"
    torch = sys.modules.get("torch")
    rejecting = [f"cuda:{index}" for index in rejecting_devices(torch)] if error.library == "torch" else []
    own = [counter.device for counter in read_counters() if counter.allocator == error.library]
    for devices in rejecting, own, levels:
        if gpus := [device for device in devices if device != "cpu"]:
            return max(gpus, key=lambda device: levels.get(device, 0))
    # On a GPU that others have filled, making the context is what fails.
    index = current_device(torch)
    return "" if index is None else f"cuda:{index}"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CHAIN):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _totals(device: str, allocator: str = "") -> tuple[int, int]:
    total = total_of(read_counters(), device, allocator)
    return total.allocated, total.reserved


def _lines(frames: Iterable[tuple[FrameType, int]]) -> tuple[Culprit, ...]:
    """Frames are innermost first."""
    stack = (Frame(frame.f_code.co_filename, line or 0, frame.f_code.co_qualname) for frame, line in frames)
    return allocation_culprits(tuple(f for f in stack if not f.file.startswith(OWN_FOLDER) and not is_plumbing(f.file)))
