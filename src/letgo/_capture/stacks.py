"""What each thread is running.

A frame that letgo held, even for a moment, would keep its variables alive past its return, and free them on letgo's
thread. So stacks are read in C, and come out as descriptions.
"""

from types import CodeType
from typing import NamedTuple

from letgo._capture import _heap
from letgo._capture.labels import loaded


class Activation(NamedTuple):
    code: CodeType
    line: int
    module: str
    frame_id: int
    globals: tuple[int, type]  # their address and type
    was_seen: bool  # if not, it began after the last reading, even where it has the id of an earlier call


def read_stacks() -> dict[int, list[Activation]]:
    """By thread, innermost first."""
    return {thread: [Activation._make(row) for row in rows] for thread, rows in _heap.stacks().items()}


def main_thread() -> int:
    return int(getattr(loaded("threading").get("_main_thread"), "_ident", 0))


def is_running(module: str, function: str = "") -> bool:
    """Whether any thread is in that module's code, or in that function of it."""
    names = loaded(module)
    calls = (call for stack in read_stacks().values() for call in stack) if names else ()
    return any(call.globals[0] == id(names) and function in ("", call.code.co_name) for call in calls)
