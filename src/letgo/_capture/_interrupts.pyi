from collections.abc import Callable

def catch_sigterm(grace_seconds: int, /) -> None:
    """Put off death by SIGTERM, unless it is handled or ignored. A handler that is set later takes its place.

    The signal stops the main thread, and ends the process after the grace period at the latest.
    """

def release_sigterm() -> None:
    """Undo catch_sigterm."""

def got_sigterm() -> bool:
    """Whether the process is living on its grace period."""

def die_of_sigterm() -> None:
    """Whatever handler has been set since the signal came."""

def call_soon(callback: Callable[[], object], /) -> bool:
    """Have the main thread call this between two bytecodes. False if too many calls are waiting."""
