"""Host memory for the last capture, which may come when the program has taken all the rest."""

import mmap
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from letgo._model.units import MIB

# Enough to capture and analyse a heap with transformers in it. It is never touched, so it takes no RAM.
_RESERVE_BYTES = 64 * MIB


class Reserve:
    """A trigger: the address space is held from entry until it is spent."""

    def __init__(self) -> None:
        self._mapping: mmap.mmap | None = None

    def __enter__(self) -> Self:
        with suppress(OSError, MemoryError):
            self._mapping = mmap.mmap(-1, _RESERVE_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> int:
        """Returns the bytes that this gave back."""
        mapping, self._mapping = self._mapping, None
        if mapping is None:
            return 0
        mapping.close()
        return _RESERVE_BYTES


@contextmanager
def soft_limits_lifted() -> Iterator[None]:
    with ExitStack() as restoring:
        for kind in resource.RLIMIT_AS, resource.RLIMIT_DATA:
            soft, hard = resource.getrlimit(kind)
            with suppress(OSError, ValueError):
                if soft != hard:
                    resource.setrlimit(kind, (hard, hard))
                    restoring.callback(resource.setrlimit, kind, (soft, hard))
        yield
