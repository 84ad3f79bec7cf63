"""CuPy: an array leads through a MemoryPointer to a block of a pool."""

from typing import Any

from letgo._capture.backends.base import Backend, describe_array, mark_if_view
from letgo._capture.draft import Draft
from letgo._capture.labels import class_label, lineage
from letgo._model.capture import AllocatorTotals


class CupyBackend(Backend):
    module = "cupy"

    def __init__(self, library: Any) -> None:
        super().__init__(library)
        self._array = lineage(library.ndarray)[-2]
        self._pointer = library.cuda.MemoryPointer
        self.owner_types = [self._array, self._pointer]
        self._devices: set[int] = set()

    def read(self, draft: Draft) -> None:
        pointers = {id(pointer): (node, pointer) for node, pointer in draft.owned(self._pointer)}
        arrays = []
        for node, array in draft.owned(self._array):
            pointer, dtype, shape, size = (
                getattr(self._array, name).__get__(array) for name in ("data", "dtype", "shape", "nbytes")
            )
            if pointer is None:
                continue  # still being made
            describe_array(draft, node, dtype.name, shape, f"cuda:{pointer.device_id}", size)
            if id(pointer) not in pointers:
                pointers[id(pointer)] = draft.add(class_label(type(pointer)), id(pointer)), pointer
                draft.link(node, pointers[id(pointer)][0], "data")
            arrays.append((node, id(pointer.mem)))
        buffers: dict[int, int] = {}
        for node, pointer in pointers.values():
            memory = pointer.mem
            if memory is None or not memory.ptr or not memory.size:
                continue
            if id(memory) not in buffers:
                self._devices.add(memory.device_id)
                buffers[id(memory)] = draft.add_buffer("cupy", f"cuda:{memory.device_id}", memory.ptr, memory.size)
            draft.link(node, buffers[id(memory)], via="storage")
        for node, memory in arrays:
            if memory in buffers:
                mark_if_view(draft, node, buffers[memory])

    def free_bytes(self, device: str) -> int:
        return self.library.cuda.runtime.memGetInfo()[0] if any(c.device == device for c in self.counters()) else 0

    def counters(self) -> list[AllocatorTotals]:
        # Asking a pool starts the driver, so wait until an array shows that it has started.
        if not self._devices or (device := self.library.cuda.runtime.getDevice()) not in self._devices:
            return []
        pool = self.library.get_default_memory_pool()
        return [AllocatorTotals("cupy", f"cuda:{device}", pool.used_bytes(), pool.total_bytes(), pool.used_bytes())]
