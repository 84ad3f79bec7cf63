from collections.abc import Callable
from typing import Any

_Row = tuple[Any, ...]

def attach(library: str, tensor_type: type, /) -> str:
    """Hook into a loaded libtorch_python.so. Returns the symbol that it lacks, or ""."""

def probe(tensor: object, impl: int, data: int, operations: Callable[[], object], /) -> bool:
    """Find an operator's inputs while `operations` runs mul(t, t) and cat([t, t, t]). Until then no use is seen."""

def watch_method(method: object, effect: int, /) -> bool:
    """The effects are those of Effect in native/lifetimes/lifetimes.h."""

def start(alarm: Callable[[int], None], /) -> None:
    """The alarm gets its reasons, between two bytecodes of the thread that allocated and outside any backward pass."""

def adopt(address: int, size: int, device: int, /) -> None:
    """Enter a buffer that is older than the record."""

def step() -> int:
    """Count a step, and return how many there have been."""

def mute(muted: bool, /) -> None:
    """While muted, this thread's uses and allocations are not the program's."""

def wake(device_number: int, above: int, on_repeat: bool, captured: bool, /) -> None:
    """Ring at a new high of at least `above`, and perhaps when the peak recurs. `captured` resets the fall."""

def levels() -> list[tuple[int, int, int, int, int]]:
    """For each device: its c10::Device, level, high, the farthest fall below that, and floor."""

def alive() -> tuple[int, list[_Row]]:
    """The clock, and the buffers."""

def is_on() -> bool: ...
def stop() -> None: ...
def take() -> tuple[list[_Row], list[_Row], list[_Row], list[_Row], list[tuple[int, int]], _Row, int, int, bool]:
    """Buffers, gaps, sites, codes, windows, the last refusal, the clock, the steps, and whether any were lost."""
