"""Cheap readings of live objects, which run none of the program's code and keep none of its objects."""

import collections
import functools
import gc
from collections.abc import Iterable
from types import FrameType
from typing import Any

from letgo._capture import _heap
from letgo._capture.backends.base import Reading
from letgo._capture.labels import type_name
from letgo._model.names import stands_for

_ORDERED: tuple[Any, ...] = (dict, list, collections.deque)
_LRU: Any = type(functools.lru_cache(len))
_REGISTRIES = ("_modules", "_parameters", "_buffers")
_ALL_ITEMS: Reading = (gc.get_referents, functools.partial(map, id), tuple, hash)
SMALL = 256
_WORD = 8


class Pointer:
    """Leads to an object for as long as the program keeps it. No thread can run during a reading."""

    def __init__(self, address: int, kind: type) -> None:
        self.address, self.kind = address, kind
        self._length = 0  # at the last reading, since an object that is freed has not been emptied

    def read(self, *steps: object) -> Any:
        """None once the object is gone."""
        return _read([(self, steps)])[0]

    def named(self, name: str) -> "Pointer | None":
        found = self.read(functools.partial(_heap.named, _REGISTRIES, name), _heap.pointer)
        return Pointer(*found) if found else None

    def text(self, name: str) -> str | None:
        """The string in an attribute, variable or key of this name."""
        found: str | None = self.read(functools.partial(_heap.named, _REGISTRIES, name), str.__str__)
        return found

    def number(self, name: str, kind: type) -> float | None:
        """The same for an int or a float, as `kind` says."""
        found: float | None = self.read(functools.partial(_heap.named, _REGISTRIES, name), vars(kind)["__pos__"])
        return found

    def parts(self) -> "list[Pointer]":
        """What it refers to; for a frame, its variables."""
        return [Pointer(*part) for part in self.read(_heap.parts) or ()]

    def contents(self) -> int | None:
        """Changes when an item is replaced. In a large container only a new last item is seen."""
        last = ((base.__reversed__, next, id) for base in _ORDERED if issubclass(self.kind, base))
        steps = _ALL_ITEMS if self.length() <= SMALL else next(last, None)
        return self.read(*steps) if steps else 0

    def length(self) -> int:
        return total_length([self])

    def is_a(self, name: str) -> bool:
        return stands_for(name, type_name(self.kind))


def pointers_at(addresses: list[int]) -> dict[int, Pointer]:
    """To the tracked objects among these."""
    wanted, found = set(addresses), _heap.pointers_at(addresses) if addresses else []
    return {address: Pointer(address, kind) for address, kind in found if address in wanted}


def running_frame(file: str, name: str) -> Pointer | None:
    address = _heap.running_frame(file, name)
    return Pointer(address, FrameType) if address else None


def total_length(containers: list[Pointer]) -> int:
    lengths = _read([(each, (_misses_offset() if each.kind is _LRU else _heap.length,)) for each in containers])
    for container, length in zip(containers, lengths, strict=True):
        if length is not None:
            container._length = length
    return sum(container._length for container in containers)


def _read(requests: Iterable[tuple[Pointer, Reading]]) -> list[Any]:
    pointers, readings = zip(*requests, strict=True)
    results = _heap.read_at([(to.address, to.kind, steps) for to, steps in zip(pointers, readings, strict=True)])
    for pointer, result in zip(pointers, results, strict=True):
        if result is None:
            pointer.address = 0  # another object will have it soon
    return [result and result[0] for result in results]


@functools.cache
def _misses_offset() -> int:
    """In an lru_cache, whose cache_info() runs Python code."""
    misses, probe = 113, functools.lru_cache(1)(abs)
    for number in range(misses):
        probe(number)
    return _heap.peek(id(probe), _LRU.__basicsize__ // _WORD).index(misses) * _WORD
