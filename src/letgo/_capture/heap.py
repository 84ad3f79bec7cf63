"""Walks the heap, and turns the result into a Draft."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from letgo._capture import _heap
from letgo._capture.bounds import attributes_of, bound_of, bounded_types
from letgo._capture.draft import Draft
from letgo._capture.headroom import NO_ROOM, require_headroom
from letgo._capture.labels import OWN_FOLDER, Labeller, is_subclass, loaded
from letgo._capture.naming import name_edges
from letgo._model.graph import OWN, REGISTRY

# Flags of native/heap/heap.h that stay in this layer.
_SHARED_FLAGS, _OWNER, _BLOB, _ANCHOR = 31, 1 << 5, 1 << 6, 1 << 8


@dataclass(frozen=True)
class Walk:
    draft: Draft
    has_garbage: bool
    garbage_bytes: int
    census: object


def walk(
    owner_types: Sequence[type],
    kin_types: Sequence[type],
    targets: list[object],
    since: object = None,
    wants_census: bool = False,
) -> Walk:
    try:
        (vertices, edges), has_garbage, garbage_bytes, truncated, census = _heap.walk(
            tuple(owner_types), tuple(kin_types), bounded_types(), targets, _finalized(), since, wants_census
        )
    except MemoryError:
        raise MemoryError(NO_ROOM) from None
    require_headroom(len(vertices[0]) + len(edges[0]))
    draft = Draft(owner_types)
    if truncated:
        draft.limit("heap_truncated", "Over four million unreachable objects lead to buffers; some were left out.")
    draft.addresses, kinds, details, draft.refcounts, draft.excess, flags, draft.sizes = vertices
    draft.flags = [flag & _SHARED_FLAGS for flag in flags]
    blobs = _label(draft, kinds, details, flags)
    draft.edges, registries = name_edges(edges, draft.labels, details, draft.sizes)
    for node in registries:
        draft.flags[node] |= REGISTRY
    _pass_bounds_down(draft)
    for node in blobs:
        buffer = draft.add_buffer(draft.labels[node].type, "cpu", details[node], draft.sizes[node])
        draft.link(node, buffer, via="storage")
    return Walk(draft, has_garbage, garbage_bytes, census)


def _label(draft: Draft, kinds: Sequence[Any], details: Sequence[Any], flags: Sequence[int]) -> list[int]:
    """Label each vertex, and return those that are large strings or bytes."""
    labeller, bounded, blobs = Labeller(), bounded_types(), []
    last: object = None
    for node, (kind, detail, flag) in enumerate(zip(kinds, details, flags, strict=True)):
        if flag & _OWNER or (detail is None and not flag & _ANCHOR):
            if kind is not last:
                last, plain = kind, labeller.of_class(kind)
            if flag & _OWNER:
                draft.owners[node] = detail
            label = plain
        elif flag & _BLOB:
            blobs.append(node)
            label = labeller.of_class(kind)._replace(role="array", name="")
        else:
            label = labeller.label(kind, detail, bool(flag & _ANCHOR))
            if label.role == "running" and label.file.startswith(OWN_FOLDER):
                draft.flags[node] |= OWN
            elif type(detail) is kind and is_subclass(kind, bounded) and (bound := bound_of(detail)):
                draft.bounds[node] = bound
        draft.labels.append(label)
    return blobs


def _pass_bounds_down(draft: Draft) -> None:
    """A queue or cache keeps its items in a plain container, which is bounded too."""
    wrappers = {node: bound for node, bound in draft.bounds.items() if draft.labels[node].type != "deque"}
    if not wrappers:
        return
    for edge in draft.edges:
        if (
            edge.via == "plumbing"
            and edge.source in wrappers
            and draft.labels[edge.source].type != "_lru_cache_wrapper"
        ):
            wrappers[edge.target] = wrappers[edge.source]
    # An lru_cache refers to its results too, which have no bound. Its own dict leads on by its keys alone.
    filled = {edge.source for edge in draft.edges if edge.via in ("item", "value")}
    for edge in draft.edges:
        if edge.target in filled and draft.labels[edge.source].type == "_lru_cache_wrapper":
            continue
        inner = edge.via == "internal" or edge.name in ("queue", "_queue") or edge.name.startswith("_Cache__")
        if inner and edge.source in wrappers and draft.labels[edge.target].type in ("dict", "deque", "list"):
            draft.bounds[edge.target] = wrappers[edge.source]


def _finalized() -> list[object]:
    """The objects that weakref.finalize watches: their callbacks may free native memory."""
    registry = vars(loaded("weakref")["finalize"])["_registry"] if "finalize" in loaded("weakref") else {}
    found = (attributes_of(info).get("weakref") for info in list(registry.values()))
    return [subject for reference in found if callable(reference) and (subject := reference()) is not None]
