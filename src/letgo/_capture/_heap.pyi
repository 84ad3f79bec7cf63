from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

_T = TypeVar("_T")

def walk(
    owner_types: tuple[type, ...],
    kin_types: tuple[type, ...],
    described_types: tuple[type, ...],
    targets: list[object],
    finalized: list[object],
    baseline: object,
    wants_census: bool,
    /,
) -> tuple[tuple[tuple[list[Any], ...], tuple[list[Any], ...]], bool, int, bool, object]:
    """((vertices, edges), whether there is garbage, its bytes, whether the graph was cut short, census).

    The vertices' columns are address, type, detail, refcount, excess, flags and size; the edges' are source, target,
    via and name. See native/heap/export.c.
    """

def can_map(size: int, /) -> bool:
    """Whether the process may take this many more bytes. No page is touched."""

def peek(address: int, count: int, /) -> tuple[int, ...]:
    """The machine words at an address that the caller knows to be valid."""

def tensor_storages(owners: list[Any], to_impl: int, are_tensors: bool, /) -> tuple[list[int], ...]:
    """For torch's tensors, or its storages' Python objects: columns of handles, addresses, sizes, devices and uses."""

def tensor_lenders(tensors: list[Any], to_impl: int, deleter: int, one: int, other: int, /) -> list[tuple[int, Any]]:
    """(storage, object) where a storage's deleter is a lambda with one of these managers, and holds the object."""

def blob_address(candidate: object, /) -> int:
    """Where the data of a large bytes or bytearray is; 0 for anything else."""

def tensor_traits(tensors: list[Any], to_impl: int, to_sizes: int, to_dtype: int, /) -> tuple[list[int], ...]:
    """Columns: the first row with the same class, dtype, shape and device; uses; whether autograd has a record."""

def pointees(vector: int, /) -> list[tuple[int, ...]]:
    """The first two words of each object in a std::vector of pointers."""

def drain_unless_racing(
    items: Iterator[_T], code: CodeType | None, allowed: int, attributes: tuple[str, ...], methods: tuple[str, ...], /
) -> list[_T] | None:
    """list(items), with no switch of threads if the iterator is all C.

    None if a frame is setting or deleting one of these attributes, or calling one of these methods, or if more than
    `allowed` other threads are inside this code. From a finalizer none is allowed, nor may this code have caused it.
    """

def references(holder: object, /) -> list[tuple[int, str | int, object]]:
    """(via, name, object) for each reference that has a name."""

def objects_at(addresses: list[int], /) -> list[object]:
    """The tracked objects, other than tuples, at these addresses."""

def instances(kind: type[_T], /) -> list[_T]:
    """The tracked objects of exactly this type."""

def young(type_names: tuple[str, ...], closed: bool, window: int, /) -> list[object]:
    """Those of the newest `window` objects that start a path, or a loop if `closed`, through these types."""

def newborn(mark_type: type, kind: type[_T], /) -> list[_T]:
    """The objects of this kind that were made since the newest mark."""

def strays(type_name: str, /) -> dict[int, int]:
    """By address, the references to young objects of this type that come from neither young objects nor frames."""

def keep_young() -> bool:
    """Move the middle generation into the young one. False on 3.14, whose collector has other generations."""

def hold_collector() -> None:
    """Stop automatic collection on all threads, until each hold is released. The collector's settings do not change."""

def release_collector() -> None: ...
def run_own_thread(function: Callable[[], object], /) -> None:
    """The body of a thread of letgo's: calls the function with the collector held, and unseen by trace functions."""

def call_on_program_thread(callback: Callable[[], object], /) -> None:
    """From letgo's thread: once that waits, have whichever of the program's threads runs next make this call."""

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
