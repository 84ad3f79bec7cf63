"""NumPy: arrays are invisible to the collector, and so are their bases and an object array's items."""

import mmap
from typing import Any

from letgo._capture import _heap
from letgo._capture.backends.base import Backend, describe_array, mark_if_view
from letgo._capture.draft import Draft
from letgo._capture.labels import class_label


class NumpyBackend(Backend):
    module = "numpy"

    def __init__(self, library: Any) -> None:
        self._array = library.ndarray
        self.owner_types = [self._array]
        # The base class's own accessors, which a subclass cannot intercept.
        self._base, self._dtype, self._flags, self._nbytes, self._shape = (
            vars(self._array)[name].__get__ for name in ("base", "dtype", "flags", "nbytes", "shape")
        )

    def read(self, draft: Draft) -> None:
        arrays = list(draft.owned(self._array))
        found: dict[int, int] = {}

        def node_of(item: Any) -> int | None:
            node = draft.walked.get(id(item), found.get(id(item)))
            if node is None and issubclass(type(item), self._array):
                node = found[id(item)] = draft.add(class_label(type(item)), id(item))
                arrays.append((node, item))
            return node

        views = []
        for node, array in arrays:
            dtype, base = self._dtype(array), self._base(array)
            describe_array(draft, node, dtype.type.__name__.rstrip("_"), self._shape(array), "", self._nbytes(array))
            holder = None if base is None else node_of(base)
            if holder is not None:
                draft.link(node, holder, "base")
                views.append((node, holder))
            elif draft.sizes[node] and self._is_in_memory(array, base):
                start = _heap.peek(id(array) + object.__basicsize__, 1)[0]
                draft.link(node, draft.add_buffer("numpy", "cpu", start, draft.sizes[node]), via="storage")
            if dtype.hasobject and base is None:
                for item in self._objects_in(self._array.view(array, self._array)):
                    if (target := node_of(item)) is not None:
                        draft.link(node, target, via="item")
        for node, holder in views:
            mark_if_view(draft, node, holder)

    def _is_in_memory(self, array: Any, base: Any) -> bool:
        """False for a mapped file, and for a strided window on memory whose extent is unknown."""
        if type(base) is memoryview:
            base = base.obj
        flags = self._flags(array)
        return not issubclass(type(base), mmap.mmap) and (flags.owndata or flags.c_contiguous or flags.f_contiguous)

    def _objects_in(self, array: Any) -> list[Any]:
        if array.dtype.names:
            return [item for name in array.dtype.names for item in self._objects_in(array[name])]
        return list(array.flat) if array.dtype.kind == "O" else []
