"""The memory that `check` may fill, from the files that Linux gives. Their layout is the kernel's."""

import pytest
from support import MIB

from letgo._watch.host import free_host_memory

JOB = "slurm/job_7"
UNIFIED = {"memory.max": 900 * MIB, "memory.stat": f"anon {100 * MIB}\nfile {500 * MIB}\nanon_thp 0"}
LEGACY = {"memory.limit_in_bytes": 900 * MIB, "memory.stat": f"rss 0\ntotal_cache 4096\ntotal_rss {100 * MIB}"}
OPEN = {"memory.max": "max", "memory.stat": "anon 0"}


@pytest.mark.parametrize(
    ("membership", "groups", "mebibytes"),
    [
        ("0::/", {"": UNIFIED}, 800),
        (f"0::/{JOB}/step_0", {JOB: UNIFIED, f"{JOB}/step_0": OPEN}, 800),
        (f"5:cpu:/\n4:memory:/{JOB}\n0::/", {f"memory/{JOB}": LEGACY}, 800),
        ("4:memory:/docker/abc", {"memory": LEGACY}, 800),
        (f"0::/{JOB}", {JOB: OPEN, "other": UNIFIED}, 4096),
        ("0::/", {"": UNIFIED | {"memory.max": 1 << 50}}, 4096),
        ("0::/", {"": UNIFIED | {"memory.max": MIB}}, 0),
        ("garbled", {}, 4096),
    ],
    ids=["container", "slurm", "slurm-v1", "container-v1", "no-limit", "high-limit", "over-limit", "garbled"],
)
def test_the_tightest_limit_counts(tmp_path, membership, groups, mebibytes):
    files = {"proc/meminfo": "MemFree: 1 kB\nMemAvailable: 4194304 kB", "proc/self/cgroup": membership}
    files |= {f"sys/fs/cgroup/{group}/{name}": text for group in groups for name, text in groups[group].items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert free_host_memory(tmp_path) == mebibytes * MIB
