"""Gives a node to each holder's ordinary Python objects, which native/heap/bulk.c has summed."""

from collections.abc import Iterable

from letgo._capture.draft import Draft
from letgo._capture.labels import Labeller
from letgo._capture.naming import VIAS
from letgo._model.graph import Edge
from letgo._model.units import KIB

MIN_BULK_BYTES = 64 * KIB  # with torch imported, about a hundred holders have this much
_RECORD_FIELDS, _OPENED_DEPTH = 16, 4  # as in bulk.c

Samples = dict[int, tuple[int, ...]]  # by a bulk's address, the addresses of a few of its objects


def add_bulks(draft: Draft, bulks: Iterable[tuple[int, int, type, int, int, bool, tuple[int, ...]]]) -> Samples:
    labeller, samples, examples = Labeller(), {}, []
    for holder, code, kind, size, entries, is_shared, addresses in bulks:
        label = labeller.of_class(kind)._replace(role="objects")
        address = draft.addresses[holder] + 1  # which no object has
        via = "key" if label.type == "_lru_list_elem" else VIAS[code]  # its results are the lru_cache's own
        node = draft.add(label, address, size=size, count=1 if via == "storage" else entries)
        draft.refcounts[node] = 1 + is_shared  # so that a cut at this holder alone frees nothing
        draft.edges.append(Edge(holder, node, via))
        samples[address] = addresses
        if via != "storage" and entries > draft.sizes[holder] * draft.counts[holder] > 0:
            examples.append(holder)
    _drop_keys_to(draft, examples)
    return samples


def _drop_keys_to(draft: Draft, examples: list[int]) -> None:
    """Each stands for the like collections in all of a table's entries, so its own entry's key would mislead."""
    below = set(examples)
    for _ in range(_OPENED_DEPTH + 1):
        if not below:
            return
        ways, below = [(at, edge) for at, edge in enumerate(draft.edges) if edge.target in below], set()
        for at, edge in ways:
            if edge.via == "value" and draft.sizes[edge.source] > _RECORD_FIELDS:
                draft.edges[at] = edge._replace(name="")
            elif edge.via in ("value", "item", "attribute", "field", "plumbing"):
                below.add(edge.source)
