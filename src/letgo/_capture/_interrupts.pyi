from collections.abc import Callable

def catch_sigterm(grace_seconds: int, /) -> None:
    """Put off death by SIGTERM, unless it is handled or ignored. A handler that is set later takes its place.

    The signal stops the program's threads, and ends the process after the grace period at the latest.
    """

def release_sigterm() -> None:
    """Undo catch_sigterm."""

def got_sigterm() -> bool:
    """Whether the process is living on its grace period."""

def die_of_sigterm() -> None:
    """Whatever handler has been set since the signal came."""

def set_last_command(words: list[str], /) -> None:
    """Run this and wait for it when the process exits or dies in die_of_sigterm, with the status as its last word.

    No words: run nothing. Only glibc tells of an exit's status, so elsewhere an exit runs nothing.
    """

def run_last_command(status: int, /) -> None:
    """Run it now instead."""

def call_soon(callback: Callable[[], object], /) -> bool:
    """Have the main thread call this between two bytecodes. False if too many calls are waiting."""

def raising_later(callback: Callable[..., object], /) -> Callable[..., None]:
    """For a hook whose exceptions Python discards. On the main thread, they are raised once the hook is over."""

def park_other_threads() -> None:
    """Stop the program's other threads at their next call or return. Only for a process that is ending."""

def unpark_threads() -> None: ...
