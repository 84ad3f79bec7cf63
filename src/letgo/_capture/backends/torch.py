"""PyTorch: tensors, counted by storage."""

from typing import Any

from letgo._capture.backends.autograd import AutogradReader
from letgo._capture.backends.base import Backend, describe_array, mark_if_view
from letgo._capture.backends.torch_origins import origins_in
from letgo._capture.backends.torch_private import Internals
from letgo._capture.draft import Draft
from letgo._capture.labels import Labeller, class_namespace, lineage
from letgo._model.capture import Counter, Origin
from letgo._model.graph import NATIVE_HELD, Graph


class TorchBackend(Backend):
    module = "torch"

    def __init__(self, library: Any) -> None:
        super().__init__(library)
        self.internals = internals = Internals(library)
        self.owner_types = [internals.tensor_type, internals.storage_type, internals.context_type]
        self.kin_types = [internals.node_type]

    def read(self, draft: Draft) -> None:
        if self.internals.missing:
            missing = ", ".join(self.internals.missing)
            draft.limit("torch_internals", f"This torch does not show its {missing}; 2.11 to 2.13 show everything.")
        with self.internals.unobserved():
            reader = _TensorReader(draft, self.library, self.internals)
            try:
                reader.read()
            finally:
                vars(reader).clear()  # it and its autograd reader refer to each other, and to every tensor

    def counters(self) -> list[Counter]:
        return [Counter("torch", f"cuda:{device}", *totals) for device, *totals in self.internals.cuda_totals()]

    def free_bytes(self, device: str) -> int:
        if all(counter.device != device for counter in self.counters()):
            return 0
        return int(self.library.cuda.mem_get_info(device)[0])

    def graph_pools(self) -> dict[str, int]:
        idle: dict[str, int] = {}
        for segment in self.internals.segments():
            if any(segment["segment_pool_id"]):
                device = f"cuda:{segment['device']}"
                idle[device] = idle.get(device, 0) + segment["total_size"] - segment["allocated_size"]
        return idle

    def origins(self, graph: Graph) -> list[Origin]:
        if not (segments := self.internals.recorded_segments()):
            return []
        return list(origins_in(segments, {(n.label.name, n.address) for n in graph.nodes if n.label.role == "buffer"}))

    def revision(self, owner: Any) -> object:
        if not issubclass(type(owner), self.internals.tensor_type):
            return None
        return self.internals.revision(owner)


class _TensorReader:
    def __init__(self, draft: Draft, torch: Any, internals: Internals) -> None:
        self._draft, self._torch, self._internals = draft, torch, internals
        self._tensors = list(draft.owned(internals.tensor_type))
        self._nodes = {id(tensor): node for node, tensor in self._tensors}
        self._buffers: dict[int, int | None] = {}
        self._labeller = Labeller()
        self._dispatches: dict[int, bool] = {}
        self._autograd = AutogradReader(draft, internals, self.node_of)
        # The base class's own accessors, which a subclass cannot intercept.
        self._device, self._dtype, self._layout, self._shape, self._is_nested = (
            getattr(internals.tensor_type, name).__get__ for name in ("device", "dtype", "layout", "shape", "is_nested")
        )

    def read(self) -> None:
        for node, tensor in self._tensors:
            self._count_native_uses(node, tensor, walked=True)
        done = 0
        while done < len(self._tensors) or self._autograd.pending:
            self._autograd.read_pending()
            for node, tensor in self._tensors[done:]:
                done += 1
                self._read_tensor(node, tensor)
        self._autograd.finish(self._tensors)
        for node, wrapper in self._draft.owned(self._internals.storage_type):
            self._read_wrapper(node, wrapper)

    def node_of(self, tensor: Any) -> int:
        """The tensor's node. One that had no Python object gets a node now."""
        node = self._nodes.get(id(tensor))
        if node is None:
            node = self._nodes[id(tensor)] = self._draft.add(self._labeller.of_class(type(tensor)), id(tensor))
            self._tensors.append((node, tensor))
            self._count_native_uses(node, tensor, walked=False)
        return node

    def _count_native_uses(self, node: int, tensor: Any, walked: bool) -> None:
        """Make one node of a tensor and its Python object, with the references of both."""
        draft, uses = self._draft, self._internals.native_uses(tensor)
        if uses:
            if walked:
                draft.discount(node)
            if not draft.excess[node]:
                draft.flags[node] |= NATIVE_HELD
            draft.refcounts[node] += uses
            draft.excess[node] += uses

    def _read_tensor(self, node: int, tensor: Any) -> None:
        draft, internals = self._draft, self._internals
        buffer = self._link_storage(node, internals.storage_handle(tensor), tensor)
        dtype = self._dtype(tensor)
        if self._runs_python(type(tensor)) or self._is_nested(tensor):
            # Its shape and layout may be computed by the program's own code.
            draft.labels[node] = draft.labels[node]._replace(role="array", name=str(dtype).removeprefix("torch."))
        else:
            shape, layout = self._shape(tensor), self._layout(tensor)
            device = str(self._device(tensor)) if buffer is None else draft.labels[buffer].name
            describe_array(draft, node, str(dtype)[len("torch.") :], shape, device, shape.numel() * dtype.itemsize)
            if buffer is not None:
                mark_if_view(draft, node, buffer)
            elif layout is not self._torch.strided and device != "meta":
                self._read_other_layout(node, tensor, str(layout), device)
        base = internals.base_of(tensor)
        if base is not None:
            draft.link(node, self.node_of(base), "_base")
        self._autograd.read_tensor(node, tensor, is_view=base is not None)

    def _read_other_layout(self, node: int, tensor: Any, layout: str, device: str) -> None:
        draft = self._draft
        if not layout.startswith("torch.sparse"):
            opaque = draft.add_buffer("torch", device, (1 << 62) + (id(tensor) << 16), draft.sizes[node])
            draft.link(node, opaque, via="storage")
            return
        for part in self._internals.sparse_parts(tensor, layout):
            if (buffer := self._link_storage(node, self._internals.storage_handle(part), part)) is not None:
                # The aliases made here, and the inner tensors, are not holders.
                while draft.excess[buffer]:
                    draft.discount(buffer)

    def _read_wrapper(self, node: int, wrapper: Any) -> None:
        """Once made, a storage's Python object lives as long as the storage, whether or not anyone refers to it."""
        draft, handle = self._draft, self._internals.wrapper_handle(wrapper)
        if not handle:
            return
        if self._internals.storage(handle, wrapper).uses != 1:
            draft.discount(node)
        if draft.refcounts[node]:
            self._link_storage(node, handle, wrapper)
        elif (buffer := self._buffer(handle, wrapper)) is not None:
            draft.discount(buffer)

    def _link_storage(self, node: int, handle: int, owner: Any) -> int | None:
        buffer = self._buffer(handle, owner) if handle else None
        if buffer is not None:
            self._draft.link(node, buffer, via="storage")
        return buffer

    def _buffer(self, handle: int, owner: Any) -> int | None:
        if handle not in self._buffers:
            device, address, size, uses = self._internals.storage(handle, owner)
            buffer = None
            # Meta, fake and wrapper tensors claim a size, but have no address.
            if address and size:
                buffer = self._draft.add_buffer("torch", device or str(owner.device), address, size, uses)
                self._draft.flags[buffer] |= NATIVE_HELD
            self._buffers[handle] = buffer
        return self._buffers[handle]

    def _runs_python(self, kind: type) -> bool:
        if id(kind) not in self._dispatches:
            own = (parent for parent in lineage(kind) if parent is not self._torch.Tensor)
            self._dispatches[id(kind)] = any("__torch_dispatch__" in class_namespace(parent) for parent in own)
        return self._dispatches[id(kind)]
