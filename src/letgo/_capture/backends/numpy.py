"""NumPy: arrays are invisible to the collector, and so are their bases and an object array's items."""

import mmap
from collections.abc import Callable
from typing import Any

from letgo._capture import _heap
from letgo._capture.backends.base import Backend, describe_array, mark_if_view
from letgo._capture.draft import Draft
from letgo._capture.labels import is_subclass

_NodeOf = Callable[[Any], int | None]


class NumpyBackend(Backend):
    module = "numpy"

    def __init__(self, library: Any) -> None:
        self._array, self._row, self._flat = library.ndarray, library.void, library.flatiter
        self.owner_types = [self._array, self._row, self._flat]
        # The base class's own accessors, which a subclass cannot intercept.
        self._base, self._dtype, self._flags, self._nbytes, self._shape = (
            vars(self._array)[name].__get__ for name in ("base", "dtype", "flags", "nbytes", "shape")
        )

    def read(self, draft: Draft) -> None:
        owners = list(draft.owned(*self.owner_types))
        views = []

        def node_of(item: Any) -> int | None:
            is_new = id(item) not in draft.walked
            node = draft.adopt(item)
            if is_new and node is not None and is_subclass(type(item), self.owner_types):
                owners.append((node, item))
            return node

        for node, owner in owners:
            if issubclass(type(owner), self._array):
                holder = self._read_array(draft, node, owner, node_of)
            else:
                holder = self._read_part(draft, node, owner, node_of)
            if holder is not None:
                draft.link(node, holder, "base")
                views.append((node, holder))
        for node, holder in views:
            mark_if_view(draft, node, holder)

    def _read_array(self, draft: Draft, node: int, array: Any, node_of: _NodeOf) -> int | None:
        """Returns the node of its base."""
        dtype, base = self._dtype(array), self._base(array)
        describe_array(draft, node, dtype.type.__name__.rstrip("_"), self._shape(array), "", self._nbytes(array))
        holder = None if base is None else node_of(base)
        if type(base) is memoryview and (whole := node_of(base.obj)) is not None:
            mark_if_view(draft, node, whole)
        if holder is None and draft.sizes[node] and self._is_in_memory(array, base):
            start = _heap.peek(id(array) + object.__basicsize__, 1)[0]
            draft.link(node, draft.add_buffer("numpy", "cpu", start, draft.sizes[node]), via="storage")
        if dtype.hasobject and base is None:
            for item in self._objects_in(self._array.view(array, self._array)):
                if (target := node_of(item)) is not None:
                    draft.link(node, target, via="item")
        return holder

    def _read_part(self, draft: Draft, node: int, part: Any, node_of: _NodeOf) -> int | None:
        """A row of a structured array is a view of it, unlike every other scalar, and so is `.flat`."""
        if issubclass(type(part), self._row):
            base, draft.sizes[node] = self._row.base.__get__(part), self._row.nbytes.__get__(part)
        else:
            base = self._flat.base.__get__(part)
        return None if base is None else node_of(base)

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
