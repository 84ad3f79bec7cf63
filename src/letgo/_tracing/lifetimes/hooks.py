"""Connects the native recorder to the torch that the program has imported."""

import os
from collections.abc import Iterator
from functools import reduce
from typing import Any

from letgo._capture.backends.torch_cuda import cuda_totals, segments, size_and_cap
from letgo._model.graph import Graph
from letgo._model.report import Limit
from letgo._tracing.lifetimes import _lifetimes

_READS, _SHARES, _EXPOSES, _RUNS_BACKWARD = range(4)
_METHODS = {
    "_ImperativeEngine.run_backward": _RUNS_BACKWARD,
    "TensorBase.data_ptr": _EXPOSES,
    "TensorBase.numpy": _SHARES,
    "TensorBase.tolist": _READS,
    "TensorBase.untyped_storage": _READS,  # torch.save, pickle and copy.deepcopy
}
_OPTIONAL_METHODS = {
    "TensorBase.const_data_ptr": _EXPOSES,
    "_to_dlpack": _SHARES,
    "_to_dlpack_versioned": _SHARES,
    "_dynamo.guards.assert_size_stride": _READS,  # compiled code checks each input so, and then reads it unseen
}
_CPU, _CUDA = 0xFF00, 1  # a c10::Device has its index in the high byte
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 6: "hip", 12: "xpu", 13: "mps"}


class UnsupportedTorchError(Exception):
    """It has the name of what this torch lacks."""


def attach(torch: Any) -> None:
    library = os.path.join(os.path.dirname(torch._C.__file__), "lib", "libtorch_python.so")
    if missing := _lifetimes.attach(library, torch._C.TensorBase):
        raise UnsupportedTorchError(missing)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.inference_mode(False):
        tensor = torch.empty(1, device="cpu", dtype=torch.uint8)
        if not _lifetimes.probe(
            tensor, tensor._cdata, tensor.data_ptr(), lambda: (torch.mul(tensor, tensor), torch.cat([tensor] * 3))
        ):
            raise UnsupportedTorchError("the layout of at::RecordFunction")
    for name, effect in (_METHODS | _OPTIONAL_METHODS).items():
        method = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), torch._C)
        if not _lifetimes.watch_method(method, effect) and name in _METHODS:
            raise UnsupportedTorchError(name)


def device_name(device: int) -> str:
    kind = _DEVICE_TYPES.get(device & 0xFF, f"device{device & 0xFF}")
    return kind if device == _CPU else f"{kind}:{device >> 8}"


def adopt_buffers(torch: Any, graph: Graph) -> None:
    """Enter what was allocated before the record began. Only a GPU's allocator can list its blocks."""
    for node in graph.nodes:
        if node.label[:3] == ("buffer", "torch", "cpu"):
            _lifetimes.adopt(node.address, node.size, _CPU)
    for segment in segments(torch):
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                _lifetimes.adopt(address, block["size"], segment["device"] << 8 | _CUDA)
            address += block["size"]


def capacities(torch: Any) -> dict[str, int]:
    """What the allocator could reserve: its own segments and the free memory, within the process's cap."""
    found = {}
    for device, _, reserved, _ in cuda_totals(torch):
        total, cap = size_and_cap(torch, device)
        found[f"cuda:{device}"] = min(reserved + torch.cuda.mem_get_info(device)[0], cap or total)
    return found


def unseen_bytes(torch: Any, levels: dict[str, int]) -> Iterator[Limit]:
    """Checks the record against the allocator's own figure, to within what other threads may do meanwhile."""
    for device, allocated, _, _ in cuda_totals(torch):
        if allocated > 1.1 * levels.get(f"cuda:{device}", 0):
            backend = torch.cuda.get_allocator_backend()
            message = f"The {backend} allocator of cuda:{device} does not tell of its allocations. Use the native one."
            yield Limit("allocator_unseen", message, inconclusive=True)
