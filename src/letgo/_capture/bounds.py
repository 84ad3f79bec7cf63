"""Containers with a known bound, which fill up and then level off."""

import collections
import functools

from letgo._capture import _heap
from letgo._capture.backends.base import Reading
from letgo._capture.draft import Draft
from letgo._capture.labels import loaded

_WORD = 8
# Classes that keep their bound in an attribute, and their items in a container beside it.
_BY_ATTRIBUTE = {
    ("queue", "Queue"): "maxsize",
    ("asyncio.queues", "Queue"): "_maxsize",
    ("cachetools", "Cache"): "_Cache__maxsize",
}


def bound_readings() -> tuple[tuple[type, tuple[Reading]], ...]:
    """For each kind of container, how the walk reads the most items that it will hold."""
    found = ((loaded(module).get(name), attribute) for (module, name), attribute in _BY_ATTRIBUTE.items())
    return (
        (collections.deque, ((vars(collections.deque)["maxlen"].__get__,),)),
        _lru_reading(),
        *((kind, ((attribute,),)) for kind, attribute in found if isinstance(kind, type)),
    )


@functools.cache
def _lru_reading() -> tuple[type, tuple[Reading]]:
    """By its offset, since cache_info() runs Python code."""
    maxsize = 7919
    probe = functools.lru_cache(maxsize)(len)
    words = _heap.peek(id(probe), type(probe).__basicsize__ // _WORD)
    return type(probe), ((words.index(maxsize) * _WORD,),)


def pass_bounds_down(draft: Draft) -> None:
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
