"""Walks the heap, and turns the result into a Draft."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import ref

from letgo._capture import _heap
from letgo._capture.backends.base import Backend, Reading
from letgo._capture.bounds import bound_readings, pass_bounds_down
from letgo._capture.bulk import MIN_BULK_BYTES, Samples, add_bulks
from letgo._capture.crowds import without_false_cycles
from letgo._capture.draft import Draft, Owner
from letgo._capture.headroom import NO_ROOM, memory_budget, require_headroom
from letgo._capture.labels import Labeller, loaded
from letgo._capture.naming import VIAS, name_edges
from letgo._model import _graph
from letgo._model.graph import NATIVE_HELD, OWN, REGISTRY, Edge, Label
from letgo._model.places import OWN_FOLDER

# Flags of native/heap/heap.h that stay in this layer.
_SHARED_FLAGS, _OWNER, _BLOB, _ANCHOR, _REACHED, _CPP_HELD = 31, 1 << 5, 1 << 6, 1 << 8, 3 << 9, 1 << 14
_FAMILY_SHIFT, _FAMILY_MASK = 16, 7
_UNTYPED = Label("object", "")  # a C++ object, which its backend labels


@dataclass(frozen=True)
class Walk:
    draft: Draft
    has_garbage: bool
    garbage_bytes: int
    census: object
    samples: Samples
    object_bytes: int  # of all ordinary Python objects
    object_malloc_bytes: int  # the part of those that malloc gave


def walk(
    backends: Sequence[Backend],
    targets: list[object],
    since: object = None,
    wants_census: bool = False,
    is_dying: bool = False,
) -> Walk:
    in_place = {backend.module: backend.in_place for backend in backends if backend.in_place}
    finalize = loaded("weakref").get("finalize")
    budget = memory_budget(is_dying)
    try:
        (vertices, edges, native_edges), has_garbage, garbage_bytes, truncated, census, bulks, objects = _heap.walk(
            owners=tuple((kind, _readings(backend, kind)) for backend in backends for kind in backend.owner_types),
            described=bound_readings(),
            numpy=in_place.get("numpy"),
            torch=in_place.get("torch"),
            targets=targets,
            finalizers=vars(finalize)["_registry"] if finalize else {},
            baseline=since,
            wants_census=wants_census,
            budget=budget.walk_bytes,
            fold_above=budget.unfolded_nodes,
            refuse_above=budget.nodes,
            min_bulk=MIN_BULK_BYTES,
        )
    except MemoryError:
        raise MemoryError(NO_ROOM) from None
    require_headroom(len(vertices[0]) + len(edges[0]) + len(native_edges[0]))
    draft = Draft()
    if truncated:
        draft.limit("heap_truncated", "Over four million unreachable objects lead to buffers; some were left out.")
    draft.addresses, kinds, details, outside, draft.excess, flags, draft.sizes, draft.counts, *spans = vertices
    draft.flags = [flag & _SHARED_FLAGS | (NATIVE_HELD if flag & _CPP_HELD else 0) for flag in flags]
    blobs = _label(draft, kinds, details, flags, *spans)
    draft.edges, registries = name_edges(edges, draft.labels, details, draft.sizes)
    sources, ends, codes, names, hidden = native_edges
    draft.edges += _graph.rows(Edge, sources, ends, [VIAS[code] for code in codes], names, hidden)
    if crowds := {node for node, count in enumerate(draft.counts) if count > 1 and flags[node] & _REACHED}:
        entries = [node for node, flag in enumerate(flags) if flag & _ANCHOR or outside[node]]
        draft.edges = without_false_cycles(draft.edges, crowds, entries)
    incoming = Counter(edge.target for edge in draft.edges)
    draft.refcounts = [count + incoming[node] for node, count in enumerate(outside)]
    for node in registries:
        draft.flags[node] |= REGISTRY
    samples = add_bulks(draft, bulks)
    pass_bounds_down(draft)
    for blob in blobs:
        draft.sizes[blob.node] = blob.bytes // draft.counts[blob.node]
        draft.add_host_buffer(draft.labels[blob.node].type, blob)
    return Walk(draft, has_garbage, garbage_bytes, census, samples, *objects)


def _readings(backend: Backend, kind: type) -> tuple[Reading, ...]:
    """Without readings of its own, a backend gets the object: weakly where the type allows."""
    return backend.readings or ((ref,) if kind.__weakrefoffset__ else (),)


def _label(
    draft: Draft, kinds: list[Any], details: list[Any], flags: list[int], starts: list[int], extents: list[int]
) -> list[Owner]:
    """Label each vertex, and return those that are large strings or bytes."""
    labeller, blobs = Labeller(), []
    for node, (kind, detail, flag) in enumerate(zip(kinds, details, flags, strict=True)):
        if flag & _OWNER:
            family = flag >> _FAMILY_SHIFT & _FAMILY_MASK
            draft.owners[family].append(Owner(node, kind, detail, starts[node], extents[node]))
            details[node] = None  # it may hold the program's objects, which only the draft lets go safely
            label = _UNTYPED if kind is None else labeller.of_class(kind)
        elif flag & _BLOB:
            blobs.append(Owner(node, kind, None, starts[node], extents[node]))
            label = labeller.of_class(kind)._replace(role="array", name="")
        elif type(detail) is list:
            label, [(bound,)] = labeller.of_class(kind), detail
            if type(bound) is int and bound > 0:
                draft.bounds[node] = bound
        elif detail is None and not flag & _ANCHOR:
            label = labeller.of_class(kind)
        else:
            label = labeller.label(kind, detail, bool(flag & _ANCHOR))
            if label.role == "running" and label.file.startswith(OWN_FOLDER):
                draft.flags[node] |= OWN
        draft.labels.append(label)
    return blobs
