"""Describes requests for memory that failed: from PyTorch's allocator, or from the exception that ended the program."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import FrameType, TracebackType
from typing import Any

from letgo._capture.backends.torch_cuda import current_device, rejecting_devices, size_and_cap
from letgo._capture.process import read_counters
from letgo._capture.redaction import redact_lines
from letgo._capture.totals import total_of
from letgo._model.history import Frame
from letgo._model.host import SYSTEM_LEVELS
from letgo._model.job_state import Call, OomEvent
from letgo._model.places import OWN_FOLDER
from letgo._model.report import Culprit
from letgo._model.stacks import allocation_culprits, is_plumbing
from letgo._session.job.oom_errors import OomError, read_oom

_MAX_CHAIN = 16
_MAX_CALLS = 1000


def allocator_oom(torch: Any, index: int, size: int, limit: int, free: int, frame: FrameType | None) -> OomEvent:
    """From the arguments of an OOM observer. `limit` is the device's size, unless the process is capped."""
    device = f"cuda:{index}"
    allocated, reserved = _totals(device, "torch")
    total = int(torch.cuda.get_device_properties(index).total_memory)
    calls = _calls(_callers(frame))
    cap = limit if 0 < limit < total else None
    return OomEvent(device, size, allocated, reserved, free, total, cap, _lines(calls), calls=calls)


def fatal_oom(ending: BaseException | None, levels: Mapping[str, int], host_room: int) -> OomEvent | None:
    """The failed request behind the exception that ended the program, if there is one."""
    for error in _chain(ending):
        if (said := read_oom(error)) and (device := _device_of(said, levels)):
            allocated, reserved = _totals(device)
            calls, requested = _calls(_raised_through(error.__traceback__)), said.requested or 0
            stack = _lines(calls)
            if said.on_host:
                # Where the request would fit by now, unwinding has freed what stood in its way.
                cap = allocated + host_room if host_room < requested else None
                unwound = max(0, host_room + reserved - allocated - requested) if requested else 0
                return OomEvent(
                    device, requested, allocated, allocated, None, None, cap, stack, calls=calls, unwound=unwound
                )
            total, cap = None, said.cap
            if said.library == "torch" and any(_totals(device, "torch")):
                total, cap = size_and_cap(sys.modules["torch"], int(device.partition(":")[2]))
            return OomEvent(device, requested, allocated, reserved, said.free, total, cap, stack, calls=calls)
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
        if gpus := [device for device in devices if device not in ("cpu", *SYSTEM_LEVELS)]:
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


def _callers(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    """Innermost first, each with the offset of its running instruction."""
    while frame is not None:
        yield frame, frame.f_lasti
        frame = frame.f_back


def _raised_through(entry: TracebackType | None) -> list[tuple[FrameType, int]]:
    """As `_callers`. A traceback ends at the frame that caught it, and the frames have since run their handlers."""
    frames = list(_callers(entry.tb_frame.f_back if entry else None))[::-1]
    while entry is not None:
        if not frames or frames[-1][0] is not entry.tb_frame:
            frames.append((entry.tb_frame, entry.tb_lasti))
        else:  # `raise error` adds its own line
            frames[-1] = entry.tb_frame, entry.tb_lasti
        entry = entry.tb_next
    return frames[::-1]


def _calls(frames: Iterable[tuple[FrameType, int]]) -> tuple[Call, ...]:
    own = [pair for pair in islice(frames, _MAX_CALLS) if not pair[0].f_code.co_filename.startswith(OWN_FOLDER)]
    names = redact_lines(
        Culprit(frame.f_code.co_filename, 0, frame.f_code.co_qualname, "allocation") for frame, _ in own
    )
    calls = []
    for (frame, offset), name in zip(own, names, strict=True):
        line, last, _, column = next(islice(frame.f_code.co_positions(), max(0, offset // 2), None), (0, 0, 0, 0))
        calls.append(Call(name.file, line or 0, name.function, id(frame), (last or 0, column or 0)))
    return tuple(calls)


def _lines(calls: Iterable[Call]) -> tuple[Culprit, ...]:
    return allocation_culprits(tuple(Frame(c.file, c.line, c.function) for c in calls if not is_plumbing(c.file)))
