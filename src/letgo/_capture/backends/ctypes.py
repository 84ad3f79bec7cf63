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

    def read(self, draft: Draft) -> None:
        ctypes = self.library
        for node, array in list(draft.owned(ctypes.Array)):
            size = ctypes.sizeof(array)
            if size >= _SMALLEST and ctypes.Array._b_needsfree_.__get__(array):
                describe_array(draft, node, "bytes", [size], "", size)
                draft.link(node, draft.add_buffer("ctypes", "cpu", ctypes.addressof(array), size), via="storage")
