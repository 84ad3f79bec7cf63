"""Which test made each buffer. Asked after the fact, so that one capture can serve many tests."""

from collections.abc import Iterator, Mapping

from letgo._analysis.reach import Reach
from letgo._capture import _heap
from letgo._capture.backends.registry import active_backends
from letgo._capture.labels import type_name
from letgo._model.graph import NEW, Node
from letgo._model.units import KIB

Key = tuple[str, int, int]  # of a buffer: device, address, size
Maker = range  # the test that made a buffer, or the run of tests in which it was made

_MAX_ANCESTORS = 64
_NOISE = 64 * KIB  # a smaller rise of an allocator's total says nothing about who made a buffer


def key_of(buffer: Node) -> Key:
    return buffer.label.name, buffer.address, buffer.size


class _Mark:
    """The collector's young list is in order of birth: what follows this object was made after it."""


class Births:
    """Tests are known by their numbers. No object is kept alive."""

    def __init__(self) -> None:
        self._objects: dict[int, tuple[int, str]] = {}  # address → test, and the type that was there
        self._rises: dict[str, dict[Maker, int]] = {}  # device → tests → bytes, since the last capture
        self._buffers: dict[Key, Maker | None] = {}  # those of the last capture
        self._old: frozenset[Key] | None = None
        self.skip()

    def skip(self) -> None:
        """What has been made so far is no test's."""
        self._mark = _Mark()

    def note(self, test: int) -> bool:
        """Give the test all that was made since the last note and still exists. Says if an array is among it."""
        made = _heap.newborn(_Mark, object)
        kinds = {id(kind): kind for kind in map(type, made)}
        stamps = {address: (test, type_name(kind)) for address, kind in kinds.items()}
        self._objects.update(zip(map(id, made), map(stamps.__getitem__, map(id, map(type, made))), strict=True))
        owners = tuple(kind for backend in active_backends() for kind in backend.owner_types)
        self.skip()
        return any(type.__subclasscheck__(owner, kind) for kind in kinds.values() for owner in owners)

    def note_rises(self, tests: Maker, rises: Mapping[str, int]) -> None:
        for device, size in rises.items() if tests else ():
            self._rises.setdefault(device, {})[tests] = size

    @property
    def count(self) -> int:
        return len(self._objects)

    def date(self, reach: Reach) -> dict[Key, Maker]:
        """The makers of a capture's buffers. Those of the first capture are older than any test."""
        nodes = reach.links.nodes
        buffers = sorted((at for at, n in enumerate(nodes) if n.label.role == "buffer"), key=lambda at: -nodes[at].size)
        if self._old is None:
            self._old = frozenset(key_of(nodes[at]) for at in buffers if at not in reach.collectable)
        makers = {at: self._maker(reach, at) for at in buffers}
        self._buffers = {key_of(nodes[at]): test for at, test in makers.items() if at not in reach.collectable}
        lasting = (node for at, node in enumerate(nodes) if at not in reach.collectable)
        self._objects = {node.address: self._objects[node.address] for node in lasting if self._of(node) is not None}
        self._rises.clear()
        return {key_of(nodes[at]): test for at, test in makers.items() if test is not None}

    def _of(self, node: Node) -> int | None:
        test, kind = self._objects.get(node.address, (None, ""))
        return test if node.flags & NEW and kind == node.label.type else None

    def _maker(self, reach: Reach, buffer: int) -> Maker | None:
        nodes = reach.links.nodes
        key, owners = key_of(nodes[buffer]), [nodes[edge.source] for edge in reach.links.incoming[buffer]]
        if key in (self._old or ()) and not all(owner.flags & NEW for owner in owners):
            return None
        if tests := [test for owner in owners if (test := self._of(owner)) is not None]:
            return _only(min(tests))
        # The collector does not track NumPy arrays and bytes, and a saved activation may have no object at all.
        holder = next((test for at in _ancestors(reach, buffer) if (test := self._of(nodes[at])) is not None), None)
        if holder is not None and buffer in reach.garbage:
            return _only(holder)
        return self._buffers[key] if key in self._buffers else self._by_rise(key, holder)

    def _by_rise(self, key: Key, holder: int | None) -> Maker | None:
        """The holder's test if its rise can account for the buffer, or else the later one that rose most."""
        device, _, size = key
        rises = self._rises.get(device, {})
        able = [tests for tests, rise in rises.items() if tests[-1] >= (holder or 0) and rise * 2 >= size >= _NOISE]
        if not able:
            return None if holder is None else _only(holder)
        maker = max(able, key=lambda tests: (holder is not None and holder in tests, rises[tests]))
        rises[maker] -= size
        return _only(holder) if holder is not None and holder in maker else maker


def _only(test: int) -> Maker:
    return range(test, test + 1)


def _ancestors(reach: Reach, node: int) -> Iterator[int]:
    for _ in range(_MAX_ANCESTORS):
        edge = reach.parent.get(node) or next(iter(reach.links.incoming[node] if node in reach.garbage else ()), None)
        if edge is None:
            return
        node = edge.source
        yield node
