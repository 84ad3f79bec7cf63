"""mmap: a mapping may be far larger than what is resident of it, so it is counted and not sized."""

from typing import Any

from letgo._capture.backends.base import Backend
from letgo._capture.draft import Draft
from letgo._model.graph import FINALIZER


class MmapBackend(Backend):
    module = "mmap"

    def __init__(self, library: Any) -> None:
        super().__init__(library)
        self.owner_types = [library.mmap]
        self.readings = ((object.__basicsize__,),)  # the first field is the address, which is null once it is closed

    def read(self, draft: Draft) -> None:
        for node, (address,) in draft.readings(self.library.mmap):
            if address:
                draft.flags[node] |= FINALIZER
