from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

_T = TypeVar("_T")

# A reading is taken of an object during the walk, while no other thread runs. Each step turns a value into the next,
# starting with the object: an int reads the word at that offset, a str the attribute in its __dict__, and anything
# else is called, and must be all C and raise no audit event.
_Reading = tuple[object, ...]
_Wanted = tuple[tuple[type, tuple[_Reading, ...]], ...]
_Columns = tuple[list[Any], ...]
# Holder, via, the type of an entry, bytes, entries, whether most have another holder too, the addresses of a few.
_Bulk = tuple[int, int, type, int, int, bool, tuple[int, ...]]

def walk(
    owners: _Wanted,
    described: _Wanted,
    numpy: tuple[type, ...] | None,
    torch: tuple[object, ...] | None,
    targets: list[object],
    finalizers: dict[Any, Any],
    baseline: object,
    wants_census: bool,
    budget: int,
    fold_above: int,
    refuse_above: int,
    min_bulk: int = 0,
) -> tuple[tuple[_Columns, _Columns, _Columns], bool, int, bool, object, list[_Bulk], tuple[int, int]]:
    """((vertices, edges, native edges), whether there is garbage, its bytes, whether the graph was cut short, census,
    bulks, (the bytes of all ordinary objects, the part of those that malloc gave)).

    All `owners` are in the graph; the `described` are read if they are. Beyond `fold_above` vertices, each crowd
    becomes one. It raises MemoryError if it needs more than `budget` bytes, or would give more than `refuse_above`.

    The vertices' columns are address, type, detail, references from outside the graph, unexplained references, flags,
    size, count, and the start and bytes of the buffer. The edges' are source, target, via and name, and for native ones
    whether they are hidden. See native/heap/export.c.

    Each holder of `min_bulk` bytes of ordinary objects is in the graph too, and has a bulk. See native/heap/bulk.c.
    """

def can_map(size: int, /) -> bool:
    """Whether the process may take this many more bytes. No page is touched."""

def peek(address: int, count: int, /) -> tuple[int, ...]:
    """The machine words at an address, as far as they can be read."""

def tensor_revision(torch: tuple[object, ...], owner: object, /) -> int | None:
    """A number that changes when a tensor or its gradient is changed. None for anything but a tensor."""

def references(holder: object, /) -> list[tuple[int, str | int, object]]:
    """(via, name, object) for each reference that has a name."""

def pointer(subject: object, /) -> tuple[int, type]:
    """Its address and type."""

def pointers_at(addresses: list[int], /) -> list[tuple[int, type]]:
    """To the tracked objects, other than tuples, at these addresses."""

def read_at(requests: list[tuple[int, type, _Reading]], /) -> list[tuple[Any] | None]:
    """For each (address, type, reading), the result in a tuple; None if no such object of the collector's is there."""

def length(container: object, /) -> int:
    """How many items it has; for any other object, how many references it and its dicts have."""

def named(registries: tuple[str, ...], name: str, holder: object, /) -> object:
    """The attribute, variable or key of this name, or None. The `registries` are dicts with more attributes."""

def parts(holder: object, /) -> list[tuple[int, type]]:
    """Pointers to what it refers to; for a frame, to its variables."""

def running_frame(file: str, qualname: str, /) -> int:
    """The address of the frame object of such a function on any thread's stack, or 0."""

def stacks() -> dict[int, list[tuple[CodeType, int, str, int, tuple[int, type], bool]]]:
    """By thread, innermost first, the fields of Activation in stacks.py."""

def function_codes() -> list[CodeType]:
    """Of all functions."""

def young(type_names: tuple[str, ...], closed: bool, window: int, /) -> list[tuple[int, type]]:
    """To those of the newest `window` objects that start a path, or a loop if `closed`, through these types."""

def newborn(mark_type: type, kind: type[_T], /) -> list[_T]:
    """The objects of this kind that were made since the newest mark. With none, all young ones."""

def newborn_pointers(mark_type: type, kind: type, /) -> list[tuple[int, type]]:
    """The same, without a reference to them."""

def strays(type_name: str, /) -> dict[int, int]:
    """By address, the references to young objects of this type that come from neither young objects nor frames."""

def keep_young() -> bool:
    """Move the middle generation into the young one. False on 3.14, whose collector has other generations."""

class CollectorHold:
    """Stops automatic collection on all threads, until each hold has ended. The collector's settings do not change."""

    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

def run_own_thread(function: Callable[[], object], /) -> None:
    """The body of a thread of letgo's: calls the function with the collector held, and unseen by trace functions."""

def call_on_program_thread(callback: Callable[[], object], /) -> None:
    """From letgo's thread: once that waits, have whichever of the program's threads runs next make this call."""

def drop(objects: list[Any], /) -> None:
    """Empty the list. On letgo's thread, a last reference is left for one of the program's threads to drop."""

def new_event() -> object: ...
def set_event(event: object, /) -> None: ...
def await_event(event: object, seconds: float, /) -> bool:
    """Wait until the event is set, and clear it. letgo's thread releases its hold on the collector meanwhile."""

def set_tracer(callback: Callable[[FrameType, int], None] | None, /) -> None:
    """Send all threads' call, line and return events to the callback. Python 3.11 only."""

def learn_loaded_code(a_class: type, main_globals: dict[str, Any], /) -> None:
    """Mark the names and constants of all functions and C types. `a_class` is any that Python code made."""

def mark_words(text: str, marks: int, /) -> None:
    """Add these bits, of eight, to the marks of each word in the text."""

def mark_string(text: str, marks: int, /) -> None: ...
def marks_of(text: str, /) -> int: ...
def drop_marks(marks: int, /) -> None:
    """Take these bits from every string."""

def set_stamp(number: int | None, /) -> None:
    """Stamp the objects that are allocated from now on with this number. None ends that, and forgets all stamps."""

def stamp_at(address: int, /) -> int:
    """The stamp of the live object at this address, or 0. One from a free list has the stamp of its first life."""
