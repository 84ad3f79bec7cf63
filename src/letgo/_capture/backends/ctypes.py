"""ctypes: an array that owns its memory, as from create_string_buffer."""

from typing import Any

from letgo._capture.backends.base import Backend, describe_array
from letgo._capture.draft import Draft
from letgo._model.units import KIB

_SMALLEST = 64 * KIB  # smaller ones are arguments and structures


class CtypesBackend(Backend):
    module = "ctypes"

    def __init__(self, library: Any) -> None:
        super().__init__(library)
        self.owner_types = [library.Array]
        # The pointer to the data is the first field. addressof() would run the program's audit hooks.
        self.readings = (library.sizeof,), (library.Array._b_needsfree_.__get__,), (object.__basicsize__,)

    def read(self, draft: Draft) -> None:
        for node, (size, owns_memory, address) in draft.readings(self.library.Array):
            if size >= _SMALLEST and owns_memory:
                describe_array(draft, node, "bytes", [size], "", size)
                draft.link(node, draft.add_buffer("ctypes", "cpu", address, size), via="storage")
