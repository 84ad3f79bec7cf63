from collections.abc import Callable

def catch_signal(number: int, grace_seconds: int, /) -> None:
    """Note the signal's arrival, unless it is handled or ignored. A handler that is set later takes its place.

    SIGTERM also stops the main thread, and ends the process after the grace period at the latest.
    """

def release_signal(number: int, /) -> None:
    """Undo catch_signal."""

def take_signal(number: int, /) -> bool:
    """Whether the signal has arrived since the last call."""

def call_soon(callback: Callable[[], object], /) -> bool:
    """Have the main thread call this between two bytecodes. False if too many calls are waiting."""
