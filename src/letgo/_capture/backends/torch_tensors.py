"""PyTorch's tensors, counted by storage. They are read in batches, since a job may have a hundred thousand."""

from itertools import compress
from operator import ne
from typing import Any

from letgo._capture.backends.autograd import AutogradReader
from letgo._capture.backends.base import describe_array, mark_if_view
from letgo._capture.backends.torch_layout import Storages, Traits
from letgo._capture.backends.torch_private import Internals
from letgo._capture.draft import Draft
from letgo._capture.labels import Labeller, class_namespace, lineage
from letgo._model.graph import NATIVE_HELD, Label


class TensorReader:
    def __init__(self, draft: Draft, torch: Any, internals: Internals) -> None:
        self._draft, self._torch, self._internals, self._layout = draft, torch, internals, internals.layout
        owned = dict(draft.owned(internals.tensor_type))
        self._nodes, self._tensors = list(owned), list(owned.values())
        self._numbers: dict[int, int] = {}  # id() → node, made when it is first needed
        self._buffers: dict[int, int] = {}  # by handle
        self._borrowers: set[int] = set()
        self._labeller = Labeller()
        self._dispatches: dict[int, bool] = {}
        self._autograd = AutogradReader(draft, internals, self.node_of)
        # The base class's own accessors, which a subclass cannot intercept.
        self._device, self._dtype, self._layout_of, self._shape, self._is_nested = (
            getattr(internals.tensor_type, name).__get__ for name in ("device", "dtype", "layout", "shape", "is_nested")
        )

    def read(self) -> None:
        traits = self._layout.traits(self._tensors)
        self._count_native_uses(self._nodes, traits.uses, walked=True)
        nodes, tensors, done = self._nodes[:], self._tensors[:], 0
        while tensors or self._autograd.pending:
            self._read_tensors(nodes, tensors, traits)
            self._autograd.read_pending()
            done += len(tensors)
            nodes, tensors = self._nodes[done:], self._tensors[done:]
            traits = self._layout.traits(tensors)
        self._autograd.finish(zip(self._nodes, self._tensors, strict=True))
        self._read_wrappers(dict(self._draft.owned(self._internals.storage_type)))

    def node_of(self, tensor: Any) -> int:
        """The tensor's node. One that had no Python object gets a node now."""
        numbers = self._numbers = self._numbers or dict(zip(map(id, self._tensors), self._nodes, strict=True))
        node = numbers.get(id(tensor))
        if node is None:
            node = numbers[id(tensor)] = self._draft.add(self._labeller.of_class(type(tensor)), id(tensor))
            self._nodes.append(node)
            self._tensors.append(tensor)
            self._count_native_uses([node], self._layout.traits([tensor]).uses, walked=False)
        return node

    def _count_native_uses(self, nodes: list[int], counts: list[int], walked: bool) -> None:
        """Make one node of a tensor and its Python object, with the references of both."""
        draft = self._draft
        for node, uses in zip(nodes, counts, strict=True) if self._internals.counts_uses else ():
            if uses > 1:
                if walked:
                    draft.discount(node)
                if not draft.excess[node]:
                    draft.flags[node] |= NATIVE_HELD
                draft.refcounts[node] += uses - 1
                draft.excess[node] += uses - 1

    def _read_tensors(self, nodes: list[int], tensors: list[Any], traits: Traits) -> None:
        draft, storages = self._draft, self._layout.storages(tensors)
        buffers = self._buffers_of(storages)
        draft.link_unseen(list(compress(nodes, buffers)), list(filter(None, buffers)), via="storage")
        if lenders := self._layout.lenders(tensors):
            self._link_lenders(lenders, dict(zip(storages.handles, buffers, strict=True)))
        labels, sizes, described = draft.labels, draft.sizes, dict[int, tuple[Label, int]]()
        for row, (node, like, buffer) in enumerate(zip(nodes, traits.likes, buffers, strict=True)):
            if buffer and like in described:
                labels[node], sizes[node] = described[like]
            elif self._runs_python(type(tensors[row])) or self._is_nested(tensors[row]):
                # Its shape and layout may be computed by the program's own code.
                labels[node] = labels[node]._replace(role="array", name=self._dtype_name(tensors[row]))
            elif buffer:
                self._describe(node, tensors[row], storages.devices[row])
                described[like] = labels[node], sizes[node]
            else:
                self._read_without_storage(node, tensors[row])
            if buffer and sizes[node] != storages.sizes[row]:
                mark_if_view(draft, node, buffer)
        self._autograd.read_tensors(dict(compress(zip(nodes, tensors, strict=True), traits.in_autograd)))

    def _buffers_of(self, storages: Storages) -> list[int]:
        """Each row's node, or 0. Only a storage with several uses can come up again."""
        draft, known = self._draft, self._buffers
        handles, addresses, sizes, devices, uses = storages
        sole = [size and count == 1 for size, count in zip(sizes, uses, strict=True)]
        places, starts, lengths = list(compress(devices, sole)), compress(addresses, sole), compress(sizes, sole)
        added = iter(draft.add_buffers("torch", places, starts, lengths, NATIVE_HELD))
        buffers = [next(added) if is_sole else 0 for is_sole in sole]
        for row in compress(range(len(sole)), map(ne, map(bool, sizes), sole)):
            if handles[row] not in known:
                known[handles[row]] = draft.add_buffer("torch", devices[row], addresses[row], sizes[row], uses[row])
                draft.flags[known[handles[row]]] |= NATIVE_HELD
            buffers[row] = known[handles[row]]
        return buffers

    def _link_lenders(self, lenders: list[tuple[int, Any]], buffers: dict[int, int]) -> None:
        for handle, lender in lenders:
            if (buffer := buffers.get(handle)) and buffer not in self._borrowers:
                self._borrowers.add(buffer)
                if (node := self._draft.adopt(lender)) is not None:
                    self._draft.link(buffer, node, "lender")

    def _dtype_name(self, tensor: Any) -> str:
        return str(self._dtype(tensor)).removeprefix("torch.")

    def _describe(self, node: int, tensor: Any, device: str) -> None:
        shape = self._shape(tensor)
        size = shape.numel() * self._dtype(tensor).itemsize
        describe_array(self._draft, node, self._dtype_name(tensor), shape, device, size)

    def _read_without_storage(self, node: int, tensor: Any) -> None:
        draft, device, layout = self._draft, str(self._device(tensor)), str(self._layout_of(tensor))
        self._describe(node, tensor, device)
        if layout == "torch.strided" or device == "meta":
            return
        if not layout.startswith("torch.sparse"):
            opaque = draft.add_buffer("torch", device, (1 << 62) + (id(tensor) << 16), draft.sizes[node])
            draft.link(node, opaque, via="storage")
            return
        parts = self._internals.sparse_parts(tensor, layout)
        for buffer in filter(None, self._buffers_of(self._layout.storages(parts))):
            draft.link(node, buffer, via="storage")
            # The aliases made here, and the inner tensors, are not holders.
            while draft.excess[buffer]:
                draft.discount(buffer)

    def _read_wrappers(self, wrappers: dict[int, Any]) -> None:
        """Once made, a storage's Python object lives as long as the storage, whether or not anyone refers to it."""
        draft, storages = self._draft, self._layout.wrapped(list(wrappers.values()))
        rows = zip(wrappers, storages.handles, storages.uses, self._buffers_of(storages), strict=True)
        for node, handle, uses, buffer in rows:
            if handle and uses != 1:
                draft.discount(node)
            if buffer and draft.refcounts[node]:
                draft.link(node, buffer, via="storage")
            elif buffer:
                draft.discount(buffer)

    def _runs_python(self, kind: type) -> bool:
        if id(kind) not in self._dispatches:
            own = (parent for parent in lineage(kind) if parent is not self._torch.Tensor)
            self._dispatches[id(kind)] = any("__torch_dispatch__" in class_namespace(parent) for parent in own)
        return self._dispatches[id(kind)]
