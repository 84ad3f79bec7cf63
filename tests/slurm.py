"""A Slurm cluster of two nodes on loopback, with its own configuration, key and daemons."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from jobs import free_port, wait_for

PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
NODES = ("one", "two")
CONFIGURATION = """
ClusterName=letgo
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
ReturnToService=2
MailProg=/bin/true
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextlib.contextmanager
def cluster():
    """Gives the environment in which Slurm's commands use it."""
    if not all(shutil.which(name, path=PATH) for name in ("munged", "slurmctld", "slurmd", "srun", "sbatch")):
        pytest.skip("needs Slurm and MUNGE")
    if os.geteuid() or socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        pytest.skip("needs root, and a host name that stands for loopback, since Slurm listens on that")
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as daemons:
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        nodes = "\n".join(
            f"NodeName={n} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=4" for n in NODES
        )
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, port=free_port(), folder=name, nodes=nodes))
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM")}
        env |= {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")}

        def start(*words):
            daemon = subprocess.Popen(words, env=env, cwd=folder, start_new_session=True)
            daemons.callback(daemon.wait, 60)
            daemons.callback(daemon.terminate)

        def ask(*words):
            return subprocess.run(words, env=env, capture_output=True, text=True).stdout.split()

        files = (f"--{kind}-file={folder / kind}" for kind in ("key", "pid", "seed", "log"))
        start("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        wait_for((folder / "munge").exists)
        start("slurmctld", "-D")
        for node in NODES:
            start("slurmd", "-D", "-N", node)
        wait_for(lambda: ask("sinfo", "--noheader", "--Node", "--format=%t") == ["idle"] * len(NODES))
        try:
            yield env
        finally:
            ask("scancel", "--partition=all")
            wait_for(lambda: not ask("squeue", "--noheader"))
