from collections.abc import Callable
from typing import IO, Any, NoReturn

class Event(tuple[str, int, int, Any, Any]):
    """An allocation or a free: its `action`, `addr`, `size`, `frames` and `time_us`. What it lacks is None."""

def load(stream: IO[bytes], on_global: Callable[[Any, Any], NoReturn], /) -> Any:
    """A pickle of plain data. Equal strings, frames and stacks are one object, and most events are Events.

    `on_global` gets a global's module and name, or None twice for a persistent id. It raises EOFError if the stream is
    cut off, and ValueError if it is no pickle.
    """
