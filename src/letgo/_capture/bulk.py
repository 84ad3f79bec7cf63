"""Gives a node to each holder's ordinary Python objects, which native/heap/bulk.c has summed."""

from collections.abc import Iterable

from letgo._capture.draft import Draft
from letgo._capture.labels import Labeller
from letgo._capture.naming import VIAS
from letgo._model.graph import Edge
from letgo._model.units import KIB

MIN_BULK_BYTES = 64 * KIB  # with torch imported, about a hundred holders have this much

Samples = dict[int, tuple[int, ...]]  # by a bulk's address, the addresses of a few of its objects


def add_bulks(draft: Draft, bulks: Iterable[tuple[int, int, type, int, int, bool, tuple[int, ...]]]) -> Samples:
    labeller, samples = Labeller(), {}
    for holder, code, kind, size, entries, is_shared, addresses in bulks:
        label = labeller.of_class(kind)._replace(role="objects")
        address = draft.addresses[holder] + 1  # which no object has
        via = "key" if label.type == "_lru_list_elem" else VIAS[code]  # its results are the lru_cache's own
        node = draft.add(label, address, size=size, count=1 if via == "storage" else entries)
        draft.refcounts[node] = 1 + is_shared  # so that a cut at this holder alone frees nothing
        draft.edges.append(Edge(holder, node, via))
        samples[address] = addresses
    return samples
