"""The memory that a process may still take, from the files that Linux gives. Their layout is the kernel's."""

import os
import subprocess
import sys

import pytest
from support import MIB

from letgo._capture.host import count_kills, free_host_memory, kill_since
from letgo._model.host import KernelKill

MEMINFO = """MemTotal:        8388608 kB
MemFree:            1024 kB
MemAvailable:    4194304 kB
Active(anon):       2048 kB
SReclaimable:     409600 kB
SUnreclaim:        40960 kB
PageTables:        10240 kB
CommitLimit:     2097152 kB
Committed_AS:    1048576 kB
HugePages_Total:       0"""
UNLIMITED = 9223372036854771712
JOB = "slurm/job_7"


def stat(**mebibytes):
    return "\n".join(f"{name} {size * MIB}" for name, size in mebibytes.items())


def unified(limit=900, high=None, anon=100, cache=500, shmem=0, locked=0, kernel=0, dentries=0):
    return {
        "memory.max": limit * MIB if limit else "max",
        "memory.high": high * MIB if high else "max",
        "memory.current": (anon + cache + shmem + locked + kernel + dentries) * MIB,
        "memory.stat": stat(
            anon=anon,
            file=cache + shmem + locked,
            kernel=kernel + dentries,
            shmem=shmem,
            active_anon=anon + shmem,
            inactive_file=cache // 2,
            active_file=cache // 2,
            unevictable=locked,
            slab_reclaimable=dentries,
        ),
    }


def legacy(limit=900, above=None, rss=100, cache=500, shmem=0, kernel=0):
    return {
        "memory.limit_in_bytes": limit * MIB if limit else UNLIMITED,
        "memory.usage_in_bytes": (rss + cache + shmem + kernel) * MIB,
        "memory.kmem.usage_in_bytes": kernel * MIB,
        "memory.use_hierarchy": 1,
        "memory.stat": stat(
            rss=0,
            hierarchical_memory_limit=above or limit or UNLIMITED // MIB,
            total_cache=cache + shmem,
            total_rss=rss,
            total_shmem=shmem,
            total_inactive_file=cache // 2,
            total_active_file=cache // 2,
        ),
    }


def mount(top="/", at="/sys/fs/cgroup", controllers=None):
    source = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 cgroup2 rw,nsdelegate"
    return f"40 36 0:36 {top} {at} rw,relatime shared:9 - {source}"


def mebibytes_left(root, membership, groups, mounts=(), **more):
    files = {"proc/meminfo": MEMINFO, "proc/self/cgroup": membership, "proc/self/mountinfo": "\n".join(mounts)}
    files |= {f"sys/fs/cgroup/{group}/{name}": text for group in groups for name, text in groups[group].items()}
    for name, text in (files | more).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return free_host_memory(str(root)) / MIB


USES = {
    "page cache is free": (unified(), 800),
    "shared memory and tmpfs": (unified(shmem=250), 550),
    "locked files": (unified(locked=200), 600),
    "the kernel's, without its caches": (unified(kernel=50, dentries=200), 750),
    "throttled first": (unified(high=700), 600),
    "only throttled": (unified(limit=None, high=700), 600),
    "no limit": (unified(limit=None), 4096),
    "more than the machine has": (unified(limit=1 << 30), 4096),
    "over the limit": (unified(limit=1), 0),
    "no total": ({"memory.max": 900 * MIB, "memory.stat": stat(anon=100, shmem=250)}, 550),
    "no parts": ({"memory.max": 900 * MIB, "memory.current": 300 * MIB}, 600),
}
LEGACY_USES = {
    "page cache is free": (legacy(), 800),
    "shared memory and tmpfs": (legacy(shmem=250), 550),
    "the kernel's": (legacy(kernel=30), 770),
    "more of the kernel's than the machine has pinned": (legacy(kernel=250), 750),
    "a limit above the mount": (legacy(limit=None, above=600), 500),
    "with swap": (legacy() | {"memory.memsw.limit_in_bytes": 950 * MIB, "memory.memsw.usage_in_bytes": 900 * MIB}, 550),
    "no limit": (legacy(limit=None), 4096),
}


@pytest.mark.parametrize("case", USES)
def test_what_a_group_cannot_give_back_is_used(tmp_path, case):
    group, left = USES[case]
    assert mebibytes_left(tmp_path, "0::/", {"": group}, [mount()]) == left


@pytest.mark.parametrize("case", LEGACY_USES)
def test_what_a_group_of_version_1_cannot_give_back_is_used(tmp_path, case):
    group, left = LEGACY_USES[case]
    mounts = [mount("/docker/abc", "/sys/fs/cgroup/memory", "memory")]
    assert mebibytes_left(tmp_path, "4:memory:/docker/abc", {"memory": group}, mounts) == left


OPEN, TIGHT = unified(limit=None), unified(limit=200)
OURS = unified() | {"cgroup.procs": f"1\n{os.getpid()}"}
V1_MOUNTS = [mount(at="/sys/fs/cgroup/cpu", controllers="cpu"), mount(at="/sys/fs/cgroup/memory", controllers="memory")]
PLACES = {
    "a job's step": (f"0::/{JOB}/step_0", {JOB: unified(), f"{JOB}/step_0": OPEN, "other": TIGHT}, [mount()]),
    "a sibling fills the parent": ("0::/pod/a", {"pod": unified(2000, anon=1200), "pod/a": unified(1500)}, [mount()]),
    "both versions": (
        f"4:memory:/{JOB}\n1:cpu:/\n0::/",
        {f"memory/{JOB}": legacy(), "cpu": legacy(200)},
        [*V1_MOUNTS, mount(at="/sys/fs/cgroup/unified")],
    ),
    "a parent that does not count its children": (
        "4:memory:/a/b",
        {"memory/a": legacy(200) | {"memory.use_hierarchy": 0}, "memory/a/b": legacy()},
        V1_MOUNTS,
    ),
    "controllers that share a mount": (
        "4:cpu,memory:/a",
        {"cpu,memory/a": legacy()},
        [mount(at="/sys/fs/cgroup/cpu,memory", controllers="cpu,memory")],
    ),
    "a group inside a container": ("0::/docker/abc/job", {"": OPEN, "job": unified()}, [mount("/docker/abc")]),
    "a mount over another": ("0::/a/b", {"b": unified(), "a/b": TIGHT}, [mount(), mount("/a")]),
    "a mount with a space": ("0::/a", {"my groups/a": unified()}, [mount(at=r"/sys/fs/cgroup/my\040groups")]),
    "another group's mount": ("0::/a", {"a": unified(), "b": TIGHT}, [mount(), mount("/b", "/sys/fs/cgroup/b")]),
    "the host's tree from a namespace": ("0::/", {"pods/a": TIGHT, "pods/b": OURS}, [mount("/../..")]),
    "moved out of its namespace": ("0::/../b", {"pods/a": TIGHT, "pods/b": OURS}, [mount("/../..")]),
    "a sandbox": ("0::/", {"": unified()}, [mount("/docker/abc")]),
    "no list of mounts": ("4:memory:/docker/abc", {"memory": legacy()}, []),
}


@pytest.mark.parametrize("case", PLACES)
def test_the_tightest_of_the_processs_own_groups_counts(tmp_path, case):
    assert mebibytes_left(tmp_path, *PLACES[case]) == 800


@pytest.mark.parametrize("membership", ["garbled", "", "0::/../outside"])
def test_with_no_group_in_sight_the_machine_counts(tmp_path, membership):
    assert mebibytes_left(tmp_path, membership, {"": TIGHT}, [mount(), "garbled - cgroup2"]) == 4096


@pytest.mark.parametrize(("mode", "left"), [(0, 4096), (2, 1024)])
def test_strict_overcommit_counts(tmp_path, mode, left):
    assert mebibytes_left(tmp_path, "", {}, **{"proc/sys/vm/overcommit_memory": mode}) == left


UNDER_ULIMIT = """
import mmap, resource, sys
from letgo._capture.host import free_host_memory

def can_map(size):
    try:
        return not mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except OSError:
        return False

kind = getattr(resource, sys.argv[1])
resource.setrlimit(kind, (200 << 20, resource.getrlimit(kind)[1]))
held = mmap.mmap(-1, 64 << 20, mmap.MAP_PRIVATE)
left = free_host_memory()
print(can_map(left - (2 << 20)), can_map(left + (2 << 20)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces them")
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_under_ulimit_it_is_what_can_be_mapped(limit):
    assert subprocess.check_output([sys.executable, "-c", UNDER_ULIMIT, limit], text=True) == "True False\n"


KILLS = {
    "version 2": (
        f"0::/{JOB}",
        {JOB: unified(None) | {"memory.events": "oom 5\noom_kill 3"}, "slurm": unified(700)},
        700,
    ),
    "version 1": (
        f"4:memory:/{JOB}",
        {f"memory/{JOB}": legacy(None, above=600) | {"memory.oom_control": "oom_kill_disable 0\noom_kill 3"}},
        600,
    ),
    "no limit": (f"0::/{JOB}", {JOB: unified(None) | {"memory.events": "oom_kill 3"}}, 8192),
}


@pytest.mark.parametrize("case", KILLS)
def test_a_kill_is_read_from_the_groups_own_count(tmp_path, case):
    membership, groups, limit = KILLS[case]
    mebibytes_left(tmp_path, membership, groups, **{"proc/vmstat": "oom_kill 40"})
    assert count_kills(str(tmp_path)) == 3 and kill_since(3, str(tmp_path)) is None
    assert kill_since(2, str(tmp_path)) == KernelKill(limit * MIB, is_container=limit < 8192)


def test_with_no_group_the_machines_count_of_kills_is_read(tmp_path):
    mebibytes_left(tmp_path, "", {}, **{"proc/vmstat": "oom_kill 40"})
    assert kill_since(39, str(tmp_path)) == KernelKill(8192 * MIB, is_container=False)
