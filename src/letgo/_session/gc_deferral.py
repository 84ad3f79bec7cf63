"""Puts off what automatic collection frees, so that a test suite's cycles are still there to be seen.

`collector_off` will not do for a whole suite. A test that waits for a collection must get it in the end. And young
collections put the collector's lists in an order that suits the cache: after a large import without them, every full
collection that the tests run is a fifth slower. So they do run, with all objects pinned.
"""

import gc
import sys
from types import NoneType
from typing import Self

from letgo._capture import _heap

_OBJECTS = 2_000_000  # new objects, after which the collector frees garbage after all
_BATCH = 10_000  # new objects between young collections
_DEPTH = 30  # nested lists around the pins
_HAS_GENERATIONS = sys.version_info < (3, 14)


class GcDeferral:
    """A trigger: on exit, it restores the thresholds that it found on entry."""

    def __enter__(self) -> Self:
        self._original = gc.get_threshold()
        young = (_BATCH, _OBJECTS // _BATCH) if _HAS_GENERATIONS else (_OBJECTS,)
        self._thresholds = (*young, *self._original[len(young) :])
        self._pins: list[object] | None = None
        return self

    def renew(self) -> None:
        gc.set_threshold(*self._thresholds)

    def __exit__(self, *exception: object) -> None:
        gc.set_threshold(*self._original)

    def disarms(self, phase: str, generation: int) -> bool:
        """From a collector's callback: whether this collection frees nothing. One that a test asked for is let be."""
        if phase == "stop":
            pinned, self._pins = self._pins is not None, None
            return pinned
        due = _HAS_GENERATIONS and generation == 0 and gc.get_count()[0] > _BATCH
        if not due or not gc.isenabled() or gc.get_threshold() != self._thresholds:
            return False
        self._pins = _heap.newborn(NoneType, object)
        for _ in range(_DEPTH):  # the collector then comes to the pins last, and orders objects by their real holders
            self._pins = [self._pins]
        return True
