"""Cheap readings of live objects, which run none of the program's code."""

import collections
import functools
import gc
from types import CellType, FrameType
from typing import Any

from letgo._capture import _heap
from letgo._capture.labels import type_name
from letgo._model.names import stands_for

_SIZED: tuple[Any, ...] = (dict, list, set, collections.deque)
_LRU: Any = type(functools.lru_cache(len))
_REGISTRIES = ("_modules", "_parameters", "_buffers")
SMALL = 256
_PLUMBING, _LOCAL = 0, 2


def named(holder: object, name: str) -> object:
    """The object in an attribute, variable or key of this name, or None."""
    if type(holder) is CellType:
        return _content(holder)
    if issubclass(type(holder), dict) and name in dict.keys(holder):  # type: ignore[arg-type]
        return dict.get(holder, name)  # type: ignore[call-overload]
    if type(holder) is dict:
        return None
    tables = []
    for via, found, value in _heap.references(holder):
        if via == _PLUMBING and type(value) is dict:
            tables += [value, *(value.get(registry) for registry in _REGISTRIES)]
        elif found == name:
            return _content(value) if type(value) is CellType and via == _LOCAL else value
        elif found in _REGISTRIES:
            tables.append(value)
    return next((table[name] for table in tables if type(table) is dict and name in table), None)


def locals_of(frame: FrameType) -> list[object]:
    values = (value for via, _, value in _heap.references(frame) if via == _LOCAL)
    return [_content(value) if type(value) is CellType else value for value in values]


def length(container: Any) -> int:
    kind = type(container)
    for base in _SIZED:
        if issubclass(kind, base):
            return int(base.__len__(container))
    if kind is _LRU:
        return int(_LRU.cache_info(container).misses)
    parts = gc.get_referents(container)
    return len(parts) + sum(len(part) for part in parts if type(part) is dict)


def contents(container: object) -> int:
    """Changes when an item is replaced. In a large container only a new last item is seen."""
    if length(container) <= SMALL:
        return hash(tuple(map(id, gc.get_referents(container))))
    for base in _SIZED:
        if base is not set and issubclass(type(container), base):
            return id(next(base.__reversed__(container)))
    return 0


def is_a(subject: object, name: str) -> bool:
    return stands_for(name, type_name(type(subject)))


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None
