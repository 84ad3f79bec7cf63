"""Describes requests for memory that failed: from PyTorch's allocator, or from the exception that ended the program."""

import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

from letgo._capture.labels import OWN_FOLDER, lineage, type_name
from letgo._capture.process import read_counters
from letgo._model.errors import InputError
from letgo._model.logbook import Refusal
from letgo._model.places import library_of
from letgo._model.report import Culprit
from letgo._model.stacks import is_plumbing
from letgo._model.units import parse_bytes

_ON_HOST = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory")
_ON_DEVICE = re.compile(r"CUDA (error: )?out of memory|RESOURCE_EXHAUSTED: Out of memory|_STATUS_ALLOC_FAILED")
_SIZE = re.compile(r"(?:allocate|allocating|Requested\s*:) ([\d.,]+) ?(bytes|[KMGT]iB)")
_GPU = re.compile(r"\bGPU (\d+)")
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
        kinds = {type_name(kind) for kind in lineage(type(error))}
        text = " ".join(word for word in error.args if type(word) is str)
        if _ON_DEVICE.search(text) or ("OutOfMemoryError" in kinds and not _ON_HOST.search(text)):
            named = _GPU.search(text)
            devices = [device for device in levels if device != "cpu"]
            device = f"cuda:{named[1]}" if named else max(devices, key=levels.__getitem__, default="")
        else:
            device = "cpu" if "MemoryError" in kinds or _ON_HOST.search(text) else ""
        if device:
            allocated, reserved = _totals(device)
            stack = _lines(reversed(list(traceback.walk_tb(error.__traceback__))))
            size = _size(str(error) if "MemoryError" in kinds else text)
            return Refusal(device, size, allocated, allocated if device == "cpu" else reserved, stack=stack)
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CHAIN):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _totals(device: str, allocator: str = "") -> tuple[int, int]:
    counters = [c for c in read_counters() if c.device == device and allocator in ("", c.allocator)]
    return sum(counter.allocated for counter in counters), sum(counter.reserved for counter in counters)


def _size(message: str) -> int:
    match = _SIZE.search(message)
    try:
        return parse_bytes(match[1].replace(",", "") + match[2].replace("bytes", "")) if match else 0
    except InputError:
        return 0


def _lines(frames: Iterable[tuple[FrameType, int]]) -> tuple[Culprit, ...]:
    """The line that asked, and the user's line that led there. Frames are innermost first."""
    places = [(frame.f_code.co_filename, line or 0, frame.f_code.co_qualname) for frame, line in frames]
    places = [place for place in places if not place[0].startswith(OWN_FOLDER) and not is_plumbing(place[0])]
    own = [place for place in places if not library_of(place[0])]
    chosen = dict.fromkeys(places[:1] + own[:1])
    return tuple(Culprit(*place, "allocation", caller=at > 0) for at, place in enumerate(chosen))
