"""Runs a command as in a container with a memory limit: container.py MEBIBYTES (largest | all) COMMAND...

Only a privileged user can make a cgroup. So this runs in a mount namespace of its own, writes a cgroup's files there,
and sends the SIGKILL that the kernel would: to the largest process, or to all as Kubernetes has it done.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

UNSHARE = ["unshare", "--map-root-user", "--mount"]
MOUNT = ["mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"]


def is_possible():
    with contextlib.suppress(OSError):
        return subprocess.run([*UNSHARE, *MOUNT], capture_output=True).returncode == 0
    return False


def own_group():
    from letgo._capture.host import _cgroups

    version, folders = _cgroups("", Path("/proc/self/cgroup").read_text())[0]
    return Path(folders[0]), (*version.limits[0], version.events)


def sizes_from(pid):
    sizes = {}
    with contextlib.suppress(OSError):
        _, resident, backed = map(int, Path(f"/proc/{pid}/statm").read_text().split()[:3])
        sizes[pid] = (resident - backed) * os.sysconf("SC_PAGE_SIZE")
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                sizes |= sizes_from(int(child))
    return sizes


def main(mebibytes, victims, *command):
    folder, (limit, usage, events) = own_group()
    assert os.readlink("/proc/self/ns/mnt") != os.environ["OUTER_MOUNTS"], "start it under unshare"
    subprocess.run(MOUNT, check=True)
    folder.mkdir(parents=True, exist_ok=True)

    def write(name, text):
        (folder / "new").write_text(f"{text}\n")
        (folder / "new").rename(folder / name)

    write(limit, int(mebibytes) << 20)
    write(events, "oom_kill 0")
    process = subprocess.Popen(command)
    while process.poll() is None:
        sizes = sizes_from(process.pid)
        write(usage, sum(sizes.values()))
        if sum(sizes.values()) > int(mebibytes) << 20:
            write(events, "oom_kill 1")
            for pid in sizes if victims == "all" else [max(sizes, key=sizes.get)]:
                os.kill(pid, signal.SIGKILL)
            write(usage, 0)
            break
        time.sleep(0.005)
    return abs(process.wait())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
