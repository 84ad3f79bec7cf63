"""What the system says of one process's host memory, and of its children's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

# A job follows these beside its devices' counters. They wander more, since they include what allocators keep idle.
SYSTEM_LEVELS = RESIDENT, CHILDREN, PRIVATE = "resident", "children", "private"

# The lines of the host's account, apart from those of the arrays.
OBJECTS, MALLOC_USED, MALLOC_FREE = "Python objects", "malloc, in use", "malloc, free but not returned"
PINNED, SHARED, FILES, REST = "pinned memory", "shared memory", "mapped files", "the rest"
IN_CHILDREN = "child processes, by proportional size"


def device_levels(levels: Mapping[str, T]) -> dict[str, T]:
    return {name: level for name, level in levels.items() if name not in SYSTEM_LEVELS}


@dataclass(frozen=True)
class Child:
    pid: int
    name: str  # of its executable
    proportional: int  # its resident bytes, each divided by the number of processes that map it
    private: int  # its resident bytes that no file backs
    is_watched: bool  # letgo runs in it, or in a process between it and this one


@dataclass(frozen=True)
class HostMemory:
    """The first three add up to the resident size."""

    anonymous: int
    shared: int
    files: int
    swapped: int = 0
    mapped: int = 0  # the address space, touched or not
    file_mappings: int = 0  # a count
    objects: int = 0  # ordinary Python objects
    objects_in_malloc: int = 0
    heap_arrays: int = 0  # the size of the arrays in anonymous memory
    touched_arrays: int = 0  # the part of those that is resident
    shared_arrays: int = 0  # the resident bytes of the arrays in shared memory
    pinned: int = 0
    malloc: str = ""  # "glibc", "jemalloc" or "tcmalloc"
    children: tuple[Child, ...] = ()
    copied: Mapping[int, int] = field(default_factory=dict)  # by a bulk's address, its bytes that a fork has copied

    @property
    def resident(self) -> int:
        return self.anonymous + self.shared + self.files


@dataclass(frozen=True)
class KernelKill:
    """The kernel's OOM killer ended a process of the job's cgroup while the job ran."""

    limit: int  # the most that the job could have
    is_container: bool  # the limit is a cgroup's, and not the machine's memory
