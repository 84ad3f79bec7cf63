"""Containers with a known bound, which fill up and then level off."""

import collections
import functools
from typing import Any

from letgo._capture import _heap
from letgo._capture.labels import loaded

_LRU: Any = type(functools.lru_cache(len))
# Classes that keep their bound in an attribute, and their items in a container beside it.
_BY_ATTRIBUTE = {
    ("queue", "Queue"): "maxsize",
    ("asyncio.queues", "Queue"): "_maxsize",
    ("cachetools", "Cache"): "_Cache__maxsize",
}


def bounded_types() -> tuple[type, ...]:
    found = (loaded(module).get(name) for module, name in _BY_ATTRIBUTE)
    return (collections.deque, _LRU, *(kind for kind in found if isinstance(kind, type)))


def bound_of(container: Any) -> int:
    """The most items it will hold, or 0 if there is no limit."""
    bound: object
    if issubclass(type(container), collections.deque):
        bound = collections.deque.__dict__["maxlen"].__get__(container)
    elif type(container) is _LRU:
        bound = _LRU.cache_info(container).maxsize
    else:
        attributes = attributes_of(container)
        bound = next((attributes[name] for name in _BY_ATTRIBUTE.values() if name in attributes), 0)
    return max(bound, 0) if type(bound) is int else 0


def attributes_of(subject: object) -> dict[str | int, object]:
    """An object's attributes and fields, whether or not it has a __dict__ yet."""
    found: dict[str | int, object] = {}
    for via, name, value in _heap.references(subject):
        if via == 0 and type(value) is dict:
            found.update((key, item) for key, item in value.copy().items() if type(key) is str)
        else:
            found.setdefault(name, value)
    return found
