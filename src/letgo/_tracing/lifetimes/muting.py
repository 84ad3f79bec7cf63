"""Keeps letgo's own work with tensors out of the record."""

from collections.abc import Iterator
from contextlib import contextmanager

from letgo._tracing.lifetimes import _lifetimes


@contextmanager
def muted() -> Iterator[None]:
    """On this thread, no birth or use is recorded in the block."""
    _lifetimes.mute(True)
    try:
        yield
    finally:
        _lifetimes.mute(False)
