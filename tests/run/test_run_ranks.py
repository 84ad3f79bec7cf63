"""Jobs of several processes, all on loopback."""

import sys
import tempfile
from dataclasses import replace

import pytest
from jobs import ENV, Job, free_port
from support import MIB, needs, run_python

import letgo

RANKS = """
import torch, torch.distributed as dist
def main():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.AdamW(model.parameters())
    samples = []
    for _ in range(25):
        batch = torch.randn(4096, 64)
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 1:
            samples.append(batch)  # <- culprit
    dist.destroy_process_group()
main()
"""


@pytest.fixture(scope="module")
def torchrun(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("ranks"), RANKS)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return job, job.letgo("exec", "--", *launcher, *address, job.name, env=loopback)


def test_the_rank_that_leaks_is_named_with_its_line(torchrun):
    job, done = torchrun
    (finding,) = done.errors
    assert done.status == 0 and [process["rank"] for process in done.report["processes"]] == [0, 1]
    assert (finding["ranks"], finding["bytes_per_call"]) == ([1], MIB) and job.blames_the_line(finding)
    assert job.offline().report == done.report


def test_analyze_reads_a_jobs_files_as_report_does(torchrun):
    job, done = torchrun
    assert letgo.analyze(*map(letgo.load, job.files())).to_dict() == done.report
    with pytest.raises(ValueError, match="how the command ended"):
        letgo.analyze(*map(letgo.load, job.files("outcome")))


def copy_of(job, folder, keep):
    copy = Job(folder, RANKS)
    copy.captures.mkdir()
    for path in filter(keep, job.files()):
        (copy.captures / path.name).write_bytes(path.read_bytes())
    return copy


def test_a_missing_rank_is_said(torchrun, tmp_path):
    done = copy_of(torchrun[0], tmp_path, lambda path: "rank1" not in path.name).offline()
    assert (done.status, done.report["verdict"]) == (3, "inconclusive") and "missing_ranks" in done.limits


def test_the_nodes_of_one_job_are_merged(torchrun, tmp_path):
    copy = copy_of(torchrun[0], tmp_path, lambda path: "rank1" not in path.name)
    for path in (*torchrun[0].captures.glob("*rank1*"), *torchrun[0].files("outcome")):
        capture = letgo.load(path)
        letgo.save(replace(capture, job_state=replace(capture.job_state, job="node2")), copy.captures / f"2{path.name}")
    assert copy.offline().report == torchrun[1].report


def test_a_rank_whose_last_file_is_cut_off_is_read_from_the_others(torchrun, tmp_path):
    copy = copy_of(torchrun[0], tmp_path, lambda path: True)
    (last,) = [path for path in copy.files("exit") if "rank1" in path.name]
    last.write_bytes(last.read_bytes()[:-12])
    done = copy.offline()
    assert "unreadable_files" in done.limits
    assert done.errors[0]["ranks"] == [1] and copy.blames_the_line(done.errors[0])


def test_many_ranks_without_conclusions_are_analysed_to_the_same_answer(torchrun, tmp_path):
    job, live = torchrun
    copy = copy_of(job, tmp_path, lambda path: False)
    for path in job.files("step"):
        capture = letgo.load(path)
        for rank in range(capture.process.rank, 34, 2):
            process = replace(capture.process, rank=rank, world_size=34)
            log = replace(capture.job_state, key=str(rank))
            letgo.save(
                replace(capture, process=process, job_state=log, conclusion=None), copy.captures / f"{rank}{path.name}"
            )
    (finding,) = copy.offline().errors
    assert finding["ranks"] == list(range(1, 34, 2))
    assert all(finding[key] == live.errors[0][key] for key in ("fingerprint", "culprits", "bytes_per_call"))


RAY = """
import os, sys, numpy, ray, letgo

@ray.remote(num_cpus=0)
class Worker:
    def __init__(self, leaks):
        self.leaks, self.kept = leaks, []

    def serve(self):
        if self.leaks:
            self.kept.append(numpy.empty(1 << 20, "u1"))  # <- culprit
        letgo.step()

hook = {"worker_process_setup_hook": "letgo.setup_worker", "env_vars": {"LETGO_FOLDER": os.path.abspath("captures")}}
ray.init(
    address="local", num_cpus=1, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, runtime_env=hook,
    object_store_memory=100 << 20, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
)
workers = [Worker.remote(leaks) for leaks in (False, True)]
for _ in range(25):
    ray.get([worker.serve.remote() for worker in workers])
ray.shutdown()
"""
# The second keeps Ray on loopback, on any system.
RAY_ENV = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.mark.slow
def test_rays_workers_are_watched_through_the_setup_hook(tmp_path):
    needs("ray")
    job = Job(tmp_path, RAY)
    # Without this file in its home, Ray asks the clouds' metadata services where it is, usage statistics or not.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with tempfile.TemporaryDirectory() as short:  # its sockets' paths may have 107 bytes
        driver = run_python(job.name, short, cwd=tmp_path, env=ENV | RAY_ENV | {"HOME": str(tmp_path)})
    assert driver.returncode == 0 and "a fault in letgo" not in driver.stderr, driver.stderr
    done = job.offline()
    (finding,) = done.errors
    assert len(done.report["processes"]) == 2 and len(finding["ranks"]) == 1 and "numbered" in done.limits
    assert finding["bytes_per_call"] == MIB and job.blames_the_line(finding)
