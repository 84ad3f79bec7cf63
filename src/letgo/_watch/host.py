"""What the operating system says of the host's memory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# By the controllers that /proc/self/cgroup lists, none for version 2: the mount, the limit, and what is not cache.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def free_host_memory(root: Path = Path("/")) -> int:
    """What the machine has left, or the container or the scheduler's job if that is less."""
    try:
        room = _field(root / "proc/meminfo", "MemAvailable:") << 10
    except (OSError, ValueError):
        room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    for folder, limit, used in _cgroups(root):
        with suppress(OSError, ValueError):  # it has no limit
            room = min(room, int((folder / limit).read_text()) - _field(folder / "memory.stat", used))
    return max(0, room)


def resident_memory() -> dict[str, int]:
    """By device, where the system tells it. It stands in for malloc's totals under jemalloc or tcmalloc."""
    try:
        with open("/proc/self/statm", "rb") as file:
            _, resident, shared = file.read().split()[:3]
    except OSError:
        return {}
    return {"cpu": (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")}


def _cgroups(root: Path) -> Iterator[tuple[Path, str, str]]:
    """This process's, and those above it, whose limits hold too."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = PurePosixPath(name.lstrip("/"))
            for mount, limit, used in filter(None, map(_CGROUPS.get, controllers.split(","))):
                yield from ((root / mount / each, limit, used) for each in (group, *group.parents))


def _field(file: Path, name: str) -> int:
    words = file.read_text().split()
    return int(words[words.index(name) + 1])
