"""PyTorch: its tensors and their autograd graphs, and its CUDA allocator."""

from dataclasses import replace
from functools import partial
from types import NoneType
from typing import Any

from letgo._capture import _heap
from letgo._capture.backends.base import Backend
from letgo._capture.backends.torch_cuda import cuda_totals, pinned_bytes, recorded_segments, segments
from letgo._capture.backends.torch_layout import probe_layout, use_count
from letgo._capture.backends.torch_origins import origins_in
from letgo._capture.backends.torch_tensors import TensorLabels, ask_for_storages
from letgo._capture.draft import Draft
from letgo._model.capture import AllocatorTotals, Origin
from letgo._model.graph import Graph
from letgo._model.history import may_be_captured
from letgo._model.host import HostMemory


class TorchBackend(Backend):
    module = "torch"

    def __init__(self, library: Any) -> None:
        super().__init__(library)
        native = library._C
        tensor_base = getattr(native, "TensorBase", None) or native._TensorBase
        self.owner_types = [tensor_base]
        self._layout, self._missing = probe_layout(library)
        if layout := self._layout:
            types = tensor_base, library.Tensor, native.StorageBase, native._FunctionBase
            self.in_place = *types, native._functions.AccumulateGrad, vars(native._functions), tuple(layout)
            self.revision = partial(_heap.tensor_revision, self.in_place)
            self._labels = TensorLabels(library)

    def read(self, draft: Draft) -> None:
        if self._missing:
            missing = ", ".join(self._missing)
            draft.limit("torch_internals", f"This torch does not show its {missing}; 2.4 to 2.16 show everything.")
        if self.in_place:
            self._labels.apply(draft)
        else:
            ask_for_storages(draft, self.library, *self.owner_types)

    def counters(self) -> list[AllocatorTotals]:
        return [AllocatorTotals("torch", f"cuda:{device}", *totals) for device, *totals in cuda_totals(self.library)]

    def shared_with_native(self) -> set[int]:
        if not self._layout or not self._layout.borrow_flag:
            return set()
        tensors = (address for address, _ in _heap.newborn_pointers(NoneType, *self.owner_types))
        return {address for address in tensors if use_count(address, self._layout) > 1}

    def free_bytes(self, device: str) -> int:
        if all(counter.device != device for counter in self.counters()):
            return 0
        return int(self.library.cuda.mem_get_info(device)[0])

    def graph_pools(self) -> dict[str, int]:
        idle: dict[str, int] = {}
        for segment in segments(self.library):
            pool = segment["segment_pool_id"]
            if any(pool) and may_be_captured(bool(pool[0]), segment["stream"]):
                device = f"cuda:{segment['device']}"
                idle[device] = idle.get(device, 0) + segment["total_size"] - segment["allocated_size"]
        return idle

    def with_host_figures(self, host: HostMemory) -> HostMemory:
        return replace(host, pinned=pinned_bytes(self.library))

    def origins(self, graph: Graph) -> list[Origin]:
        if not (recorded := recorded_segments(self.library)):
            return []
        return list(origins_in(recorded, {(n.label.name, n.address) for n in graph.nodes if n.label.role == "buffer"}))
