"""How much more of the host's memory this process may take."""

import functools
import os
import re
import resource
from collections.abc import Iterator
from typing import NamedTuple

from letgo._capture.handlers import suppress_own
from letgo._capture.procfs import PAGE_BYTES, read_fields, read_text
from letgo._model.files import is_folder
from letgo._model.host import KernelKill


class _Version(NamedTuple):
    """The names that a version of cgroups has for its files, and for the fields of memory.stat."""

    limits: tuple[tuple[str, str], ...]  # each with the file of the usage that it bounds
    reclaimable: tuple[str, ...]  # tmpfs, shared and locked pages are on other lists, though "file" counts them
    pinned: tuple[str, ...]
    events: str  # the file that counts the kills


# Past memory.high the kernel all but stops the group.
_V2 = _Version(
    (("memory.max", "memory.current"), ("memory.high", "memory.current")),
    ("active_file", "inactive_file", "slab_reclaimable"),
    ("anon", "shmem"),
    "memory.events",
)
_V1 = _Version(
    (
        ("memory.limit_in_bytes", "memory.usage_in_bytes"),
        ("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"),
    ),
    ("total_active_file", "total_inactive_file"),
    ("total_rss", "total_shmem"),
    "memory.oom_control",
)
_USUAL_MOUNTS = {_V2: "/sys/fs/cgroup", _V1: "/sys/fs/cgroup/memory"}
_RLIMITS = {resource.RLIMIT_AS: "VmSize", resource.RLIMIT_DATA: "VmData"}
_NO_LIMIT = 1 << 62


def free_host_memory(root: str = "") -> int:
    """Bytes until the nearest limit: the machine's, a cgroup's or `ulimit`'s. Swap is not counted on.

    `root` is a folder that stands for `/`.
    """
    machine, rooms = read_fields(f"{root}/proc/meminfo"), [room_before_kill(root)]
    if _number(f"{root}/proc/sys/vm/overcommit_memory") == 2 and "CommitLimit" in machine:
        rooms.append(machine["CommitLimit"] - machine.get("Committed_AS", 0))
    for kind, used in _RLIMITS.items():
        if 0 <= (limit := resource.getrlimit(kind)[0]) < _NO_LIMIT:
            rooms.append(limit - read_fields(f"{root}/proc/self/status").get(used, 0))
    return max(0, min(rooms))


def room_before_kill(root: str = "") -> int:
    """The same for the machine and the cgroups alone. At their limits no request fails, and a process is killed."""
    machine = read_fields(f"{root}/proc/meminfo")
    rooms = [machine.get("MemAvailable", os.sysconf("SC_PHYS_PAGES") * PAGE_BYTES // 2)]
    for version, folders in _cgroups(root, read_text(f"{root}/proc/self/cgroup")):
        for folder in folders:
            rooms += _rooms_in(folder, version, machine, is_own=folder == folders[0])
    return max(0, min(rooms))


def count_kills(root: str = "") -> int:
    """How many processes the OOM killer has ended in this cgroup, or, where it does not say, on the machine."""
    groups = _cgroups(root, read_text(f"{root}/proc/self/cgroup"))
    paths = [f"{folder}/{version.events}" for version, folders in groups for folder in folders[:1]]
    counts = (read_fields(path).get("oom_kill") for path in (*paths, f"{root}/proc/vmstat"))
    return next((count for count in counts if count is not None), 0)


def kill_since(count: int, root: str = "") -> KernelKill | None:
    """`count` is an earlier result of `count_kills`."""
    if count_kills(root) <= count:
        return None
    total, limits = read_fields(f"{root}/proc/meminfo").get("MemTotal", _NO_LIMIT), []
    for version, folders in _cgroups(root, read_text(f"{root}/proc/self/cgroup")):
        limits += [_number(f"{folder}/{version.limits[0][0]}") for folder in folders]
        limits += [read_fields(f"{folder}/memory.stat").get("hierarchical_memory_limit") for folder in folders[:1]]
    least = min(filter(None, limits), default=total)
    return KernelKill(min(least, total), least < total)


def _rooms_in(folder: str, version: _Version, machine: dict[str, int], is_own: bool) -> Iterator[int]:
    limits = [(limit, usage) for name, usage in version.limits if (limit := _number(f"{folder}/{name}")) is not None]
    legacy = version is _V1
    if not limits and not (legacy and is_own):
        return
    if legacy and not is_own and _number(f"{folder}/memory.use_hierarchy") == 0:
        return
    stat = read_fields(f"{folder}/memory.stat")
    reclaimable = sum(stat.get(name, 0) for name in version.reclaimable)
    if legacy:
        if "hierarchical_memory_limit" in stat:  # it may be set above what the mount shows
            limits.append((stat["hierarchical_memory_limit"], "memory.usage_in_bytes"))
        # Version 1 has one figure for the kernel's memory. What exceeds all that the machine has pinned is cache.
        pinned = sum(machine.get(name, 0) for name in ("SUnreclaim", "PageTables", "KernelStack", "Percpu"))
        kernel = _number(f"{folder}/memory.kmem.usage_in_bytes") or 0
        reclaimable += max(0, min(kernel - pinned, machine.get("SReclaimable", 0)))
    at_least = sum(stat.get(name, 0) for name in version.pinned)
    for limit, usage in limits:
        yield limit - max((_number(f"{folder}/{usage}") or 0) - reclaimable, at_least)


@functools.lru_cache(maxsize=1)
def _cgroups(root: str, membership: str) -> list[tuple[_Version, list[str]]]:
    """The folders of this process's group and of those above it, whose limits hold too."""
    found = []
    for controllers, group in re.findall(r"^\d+:([^:\n]*):(/.*)$", membership, re.MULTILINE):
        if controllers and "memory" not in controllers.split(","):
            continue
        version = _V1 if controllers else _V2
        for top, mount in list(_mounts(root, version)) or [("/", _USUAL_MOUNTS[version])]:
            parts = _way_down(root + mount, _parts(top), _parts(group))
            if parts is not None:
                folders = ("/".join([root + mount, *parts[:depth]]) for depth in range(len(parts), -1, -1))
                found.append((version, list(filter(is_folder, folders))))
    return found


def _mounts(root: str, version: _Version) -> Iterator[tuple[str, str]]:
    """The group at the top of each mount, and where it is mounted. A later mount in one place hides the earlier."""
    tops = {}
    for line in read_text(f"{root}/proc/self/mountinfo").split("\n"):
        place, _, source = (half.split(" ") for half in line.partition(" - "))
        is_memory = source[0] == "cgroup" and "memory" in source[-1].split(",")
        if len(place) > 4 and (source[0] == "cgroup2" if version is _V2 else is_memory):
            top, mount = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path) for path in place[3:5])
            tops[mount] = top
    return ((top, mount) for mount, top in tops.items())


def _way_down(mount: str, top: list[str], group: list[str]) -> list[str] | None:
    """From the top of a mount to the group. Both are named from the root of the process's cgroup namespace."""
    if group[: len(top)] == top and ".." not in group[len(top) :]:
        return group[len(top) :]
    if not group and ".." not in top:
        return []  # a sandbox that calls its own group "/"
    if set(top) != {".."}:
        return None
    # The host's tree, seen from a namespace that hides the names between: the group is the one that lists the process.
    ways: list[list[str]] = [[]]
    for _ in range(len(top) - group.count("..")):
        ways = [[*way, name] for way in ways for name in _subfolders("/".join([mount, *way]))]
    ways = [way + group[group.count("..") :] for way in ways]
    pid = str(os.getpid())
    return next((way for way in ways if pid in read_text("/".join([mount, *way, "cgroup.procs"])).split()), None)


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def _subfolders(folder: str) -> list[str]:
    with suppress_own(OSError), os.scandir(folder) as entries:
        return [entry.name for entry in entries if entry.is_dir()]
    return []


def _number(path: str) -> int | None:
    """None for a missing file, and for each version's way of saying that there is no limit."""
    text = read_text(path).strip()
    return int(text) if text.isdecimal() and int(text) < _NO_LIMIT else None
