"""NumPy: native/heap/numpy.c reads the arrays, their bases and their items, none of which the collector sees."""

from typing import Any

from letgo._capture.backends.base import Backend, describe_array, mark_if_view
from letgo._capture.draft import Draft, Family
from letgo._capture.labels import type_name


class NumpyBackend(Backend):
    module = "numpy"

    def __init__(self, library: Any) -> None:
        self.owner_types = self.in_place = library.ndarray, library.void, library.flatiter

    def read(self, draft: Draft) -> None:
        borrowers = []
        for owner in draft.owners[Family.NDARRAY]:
            scalar, shape, lender = owner.detail
            describe_array(draft, owner.node, type_name(scalar).rstrip("_"), shape, "", draft.sizes[owner.node])
            draft.add_host_buffer("numpy", owner)
            if lender:
                borrowers.append((owner.node, lender))
        # A lender may be behind a memoryview, which has no size of its own.
        arrays = {draft.addresses[n]: n for n, label in enumerate(draft.labels) if borrowers and label.role == "array"}
        for node, lender in borrowers:
            if lender in arrays:
                mark_if_view(draft, node, arrays[lender])
        rows = {owner.node for owner in draft.owners[Family.ARRAY_PART]}
        for edge in draft.edges if rows else ():
            if edge.source in rows and edge.name == "base":
                mark_if_view(draft, edge.source, edge.target)
