"""Ranks under the real torchrun, mpirun and Slurm, alone and inside one another. All is on loopback."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
import slurm
from jobs import ENV, LETGO, Job, free_port, wait_for
from support import needs

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")]

# The first argument names a variable, and the second its value in the process that leaks.
STEPS = """
import os, sys, letgo, numpy
def main():
    kept = []
    for _ in range(25):
        if os.environ.get(sys.argv[1]) == sys.argv[2]:
            kept.append(numpy.empty(1 << 20, "u1"))  # <- culprit
        letgo.step()
main()
"""
SPAWN = """
import os, sys, letgo, numpy, torch
def work(rank, when):
    torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    torch.distributed.barrier()
    if when == "before":
        torch.distributed.destroy_process_group()
    kept = []
    for _ in range(25):
        if rank == 1:
            kept.append(numpy.empty(1 << 20, "u1"))  # <- culprit
        letgo.step()
    if when == "after":
        torch.distributed.destroy_process_group()
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (sys.argv[1],), nprocs=2)
"""
LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "HYDRA_IFACE": "lo",
}
MPIS = [("mpirun.openmpi", "OMPI_COMM_WORLD_RANK"), ("mpirun.mpich", "PMI_RANK")]
PYTHON, EXEC = shlex.quote(sys.executable), f"{shlex.join(LETGO)} exec --folder captures"
RUN = f"{shlex.join(LETGO)} run --folder captures"


@pytest.fixture(scope="module")
def cluster():
    with slurm.cluster() as env:
        yield env


def shell(job, command, env=os.environ):
    done = subprocess.run(
        command, shell=True, cwd=job.folder, env={**env, **ENV, **LOOPBACK}, capture_output=True, text=True, timeout=300
    )
    log = job.folder / "log"
    assert done.returncode == 0, done.stderr + (log.read_text() if log.exists() else "")
    return job.offline()


def sbatch(options, command):
    return f"sbatch --wait --output=log {options} --wrap {shlex.quote(command)}"


def torchrun(nodes, node, workers, port):
    address = f"--master-addr=127.0.0.1 --master-port={port} --local-addr=127.0.0.1"
    return f"{PYTHON} -m torch.distributed.run --nnodes={nodes} --node-rank={node} --nproc-per-node={workers} {address}"


def assert_leak_on(rank, size, job, done):
    assert [process["rank"] for process in done.report["processes"]] == list(range(size))
    (finding,) = done.errors
    assert finding["ranks"] == [rank] and job.blames_the_line(finding)
    assert not done.limits & {"earlier_runs", "missing_ranks", "numbered"}


@pytest.mark.parametrize(("workers", "node"), [(2, "$SLURM_PROCID"), (1, "$((1 - SLURM_PROCID))")])
def test_srun_with_torchrun_on_each_node(tmp_path, cluster, workers, node):
    needs("torch")
    job = Job(tmp_path, STEPS)
    command = f"exec {torchrun(2, node, workers, free_port())} job.py RANK 1"
    done = shell(job, f"srun --nodes=2 {EXEC} -- sh -c {shlex.quote(command)}", cluster)
    assert_leak_on(1, 2 * workers, job, done)


def test_srun_with_a_job_of_its_own_on_each_node(tmp_path, cluster):
    needs("torch")
    job = Job(tmp_path, STEPS)
    port = f"$((SLURM_PROCID ? {free_port()} : {free_port()}))"
    command = f"exec {torchrun(1, 0, 1, port)} job.py SLURM_PROCID 0"
    done = shell(job, f"srun --nodes=2 {EXEC} -- sh -c {shlex.quote(command)}", cluster)
    assert len(done.report["processes"]) == 2 and len(done.errors) == 1 and "earlier_runs" not in done.limits


@pytest.mark.parametrize("launcher", ["srun", "torchrun"])
def test_a_healthy_node_passes_its_check_without_the_others_ranks(tmp_path, request, launcher):
    job = Job(tmp_path, STEPS)
    if launcher == "srun":
        done = shell(job, f"srun --nodes=2 {RUN} --check job.py RANK never", request.getfixturevalue("cluster"))
    else:
        needs("torch")
        port = free_port()
        first, second = (f"{EXEC} --check -- {torchrun(2, node, 1, port)} job.py RANK never" for node in (0, 1))
        done = shell(job, f"{first} & {second} && wait $!")
    assert done.report["verdict"] == "pass" and len(done.report["processes"]) == 2


def test_a_step_has_its_own_size_and_not_the_jobs(tmp_path, cluster):
    job = Job(tmp_path, STEPS)
    command = f"srun --ntasks=3 --preserve-env {RUN} job.py SLURM_PROCID 2"
    assert_leak_on(2, 3, job, shell(job, sbatch("--nodes=2 --ntasks=4", command), cluster))


def test_one_process_in_a_batch_script_passes(tmp_path, cluster):
    job = Job(tmp_path, STEPS)
    done = shell(job, sbatch("--ntasks=4", f"{RUN} --check job.py RANK never"), cluster)
    assert done.report["verdict"] == "pass"


@pytest.mark.parametrize("in_slurm", [False, True], ids=["alone", "in Slurm"])
@pytest.mark.parametrize("inside", [False, True], ids=["letgo outside", "letgo inside"])
@pytest.mark.parametrize(("mpirun", "variable"), MPIS)
def test_mpirun(tmp_path, request, mpirun, variable, inside, in_slurm):
    if not shutil.which(mpirun):
        pytest.skip(f"needs {mpirun}")
    job = Job(tmp_path, STEPS)
    command = f"{mpirun} -n 3 {RUN}" if inside else f"{EXEC} -- {mpirun} -n 3 {PYTHON}"
    command += f" job.py {variable} 2"
    if in_slurm:
        done = shell(job, sbatch("--nodes=2 --ntasks=4", command), request.getfixturevalue("cluster"))
    else:
        done = shell(job, command)
    assert_leak_on(2, 3, job, done)


def test_spawn_keeps_ranks_whose_group_was_gone_before_the_first_capture(tmp_path):
    needs("torch")
    job = Job(tmp_path, SPAWN)
    assert_leak_on(1, 2, job, shell(job, f"{RUN} job.py before"))


def test_spawn_in_a_batch_script_keeps_its_ranks(tmp_path, cluster):
    needs("torch")
    job = Job(tmp_path, SPAWN)
    assert_leak_on(1, 2, job, shell(job, sbatch("--ntasks=4", f"{RUN} job.py after"), cluster))


HANDLES = """
import signal, time
got = []
signal.signal(signal.SIGUSR1, lambda number, frame: got.append(number))
signal.signal(signal.SIGUSR2, lambda number, frame: exit(print(len(got))))
print("ready", flush=True)
while True:
    time.sleep(0.01)
    if got:
        open("got", "w").close()
"""


@pytest.mark.parametrize("inside", [False, True], ids=["letgo outside", "letgo inside"])
def test_a_warning_of_preemption_reaches_the_task_once(tmp_path, cluster, inside):
    job = Job(tmp_path, HANDLES)
    command = f"srun {RUN} job.py" if inside else f"{EXEC} -- srun {PYTHON} job.py"
    keywords = {"cwd": tmp_path, "env": cluster | ENV, "text": True}
    with subprocess.Popen(shlex.split(command), stdout=subprocess.PIPE, process_group=0, **keywords) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            process.send_signal(signal.SIGUSR1)
            wait_for((tmp_path / "got").exists)
            process.send_signal(signal.SIGUSR2)
            assert process.communicate(timeout=60)[0] == "1\n" and not job.files("request")
        finally:
            process.terminate()
