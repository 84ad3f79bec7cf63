"""Labels the tensors, storages and autograd nodes that native/heap/torch.c has read."""

from contextlib import suppress
from math import prod
from typing import Any

from letgo._capture.backends.base import BORROWED_STORAGE, describe_array, mark_if_view
from letgo._capture.backends.torch_layout import code_of, unobserved
from letgo._capture.draft import Draft, Family, Owner, buffer_label

_DEVICE_TYPES = "cpu", "cuda", "meta", "mps", "xpu", "hip", "xla", "hpu", "mtia", "lazy", "ipu", "privateuseone"
_NO_INDEX = 0xFF
_UNKNOWN_ADDRESS = 1 << 62  # above every real one


class TensorLabels:
    def __init__(self, torch: Any) -> None:
        dtypes = [value for value in list(vars(torch).values()) if type(value) is torch.dtype]
        self._dtypes = {code_of(dtype): (str(dtype).removeprefix("torch."), dtype.itemsize) for dtype in dtypes}
        self._device_types: dict[int, str] = {}
        for name in _DEVICE_TYPES:
            with suppress(RuntimeError):
                device = torch.device(name)
                self._device_types[code_of(device)] = device.type

    def apply(self, draft: Draft) -> None:
        for owner in draft.owners[Family.AUTOGRAD_NODE] + draft.owners[Family.FUNCTION_CONTEXT]:
            label = draft.labels[owner.node]
            draft.labels[owner.node] = label._replace(role="autograd", type=label.type or "CppFunction")
        for owner in draft.owners[Family.TORCH_STORAGE]:
            if owner.kind is None:
                self._label_storage(draft, owner)
        tensors = {owner.node for owner in draft.owners[Family.TENSOR]}
        for owner in draft.owners[Family.TENSOR]:
            if owner.detail:
                self._label_tensor(draft, owner)
        for edge in [edge for edge in draft.edges if edge.source in tensors]:
            if edge.via == "storage":
                mark_if_view(draft, edge.source, edge.target)
            elif edge.via == "internal" and draft.labels[edge.target].type in ("dict", "OrderedDict"):
                while draft.excess[edge.target]:  # C++ holds a tensor's table of hooks too
                    draft.link(edge.source, edge.target, "hooks")

    def _device(self, code: int) -> str:
        index, kind = divmod(code, 0x100)
        name = self._device_types.get(kind, f"device{kind}")
        return name if name == "cpu" or index == _NO_INDEX else f"{name}:{index}"

    def _label_storage(self, draft: Draft, storage: Owner) -> None:
        draft.labels[storage.node] = BORROWED_STORAGE
        if storage.bytes:
            draft.labels[storage.node] = buffer_label("torch", self._device(storage.detail))
            draft.addresses[storage.node], draft.sizes[storage.node] = storage.start, storage.bytes
            draft.buffers.append(storage.node)

    def _label_tensor(self, draft: Draft, tensor: Owner) -> None:
        node, (dtype_code, device_code, shape, is_opaque) = tensor.node, tensor.detail
        (dtype, item_bytes), device = self._dtypes.get(dtype_code, ("", 0)), self._device(device_code)
        if shape is None or min(shape, default=0) < 0:  # nested, or symbolic
            draft.labels[node] = draft.labels[node]._replace(role="array", name=dtype)
            return
        describe_array(draft, node, dtype, shape, device, prod(shape) * item_bytes)
        if is_opaque and draft.sizes[node]:
            count, address = draft.counts[node], _UNKNOWN_ADDRESS + (draft.addresses[node] << 12)
            buffer = draft.add_buffer("torch", device, address, draft.sizes[node] * count, count)
            draft.link(node, buffer, via="storage")


def ask_for_storages(draft: Draft, torch: Any, tensor_base: Any) -> None:
    """For a torch whose objects cannot be read in place. Its accessors for autograd are not safe beside threads."""
    buffers: dict[int, int] = {}
    with unobserved(torch):
        for node, tensor in draft.owned(tensor_base):
            with suppress(RuntimeError):  # it has no storage, or one without data
                storage = tensor_base.untyped_storage(tensor)
                address, size, device = storage.data_ptr(), storage.nbytes(), str(storage.device)
                dtype, shape = tensor_base.dtype.__get__(tensor), tensor_base.shape.__get__(tensor)
                if all(type(length) is int for length in shape):  # and none is symbolic
                    name = str(dtype).removeprefix("torch.")
                    describe_array(draft, node, name, shape, device, prod(shape) * dtype.itemsize)
                if address and size:
                    if storage._cdata not in buffers:
                        buffers[storage._cdata] = draft.add_buffer("torch", device, address, size)
                    draft.link(node, buffers[storage._cdata], via="storage")
                    mark_if_view(draft, node, buffers[storage._cdata])
