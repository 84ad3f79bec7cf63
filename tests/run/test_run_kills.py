"""Jobs that the kernel's OOM killer ends, which raises no exception."""

import json
import os
import signal
import subprocess
import sys

import container
import pytest
from jobs import ENV, LETGO, Job, Outcome
from support import MIB, needs, run_letgo

pytestmark = pytest.mark.skipif(not container.is_possible(), reason="needs a mount namespace")

LEAKS = """
import time, letgo

answers = {}
for request in range(100_000):
    answers[request] = bytes([1]) * (2 << 20)  # <- culprit
    time.sleep(0.01)
    letgo.step()
"""
LOADS = """
import sys, time, letgo

for _ in range(30):
    letgo.step()
table = bytearray(b"x") * (250 << 20)
time.sleep(2)
if "--fits" not in sys.argv:
    copy = bytes(table)
    time.sleep(60)
"""


def run_in_container(job, mebibytes, *arguments, victims="largest"):
    command = [*container.UNSHARE, sys.executable, container.__file__, mebibytes, victims]
    command += [*LETGO, "run", *job.options, job.name, *arguments]
    env = os.environ | ENV | {"OUTER_MOUNTS": os.readlink("/proc/self/ns/mnt")}
    done = subprocess.run(list(map(str, command)), cwd=job.folder, env=env, capture_output=True, text=True, timeout=120)
    report = job.folder / "report.json"
    return Outcome(done.returncode, done.stdout, done.stderr, json.loads(report.read_text()) if report.exists() else {})


@pytest.mark.slow
def test_a_leak_is_forecast_against_the_limit_and_blamed_for_the_kill(tmp_path):
    job = Job(tmp_path, LEAKS)
    done = run_in_container(job, 300)
    assert done.status == signal.SIGKILL
    assert (done.oom["cause"], done.report["findings"][0]) == ("leak", done.oom)
    assert "`answers`" in done.oom["summary"] and job.blames_the_line(done.oom)
    assert "limit is 300.0 MiB" in done.oom["details"][0]
    assert 50 <= int(done.stderr.partition("out of memory in about ")[2].split()[0]) <= 150
    assert job.offline().oom == done.oom


@pytest.mark.slow
def test_what_came_after_the_last_step_is_captured_while_there_is_room(tmp_path):
    done = run_in_container(Job(tmp_path, LOADS), 450)
    assert "the largest holder was `table`, with 250.0 MiB" in done.oom["summary"] and done.oom["cause"] != "leak"
    assert done.report["account"]["cpu"]["resident"] > 250 * MIB


@pytest.mark.slow
def test_when_letgo_is_killed_too_its_files_say_what_held_the_memory(tmp_path):
    job = Job(tmp_path, LOADS)
    assert run_in_container(job, 450, victims="all").report == {}
    text = " ".join(run_letgo("report", job.captures).stdout.split())
    assert "250.0 MiB `table`" in text and "the kernel probably killed it" in text and "MiB resident" in text


@pytest.mark.slow
def test_a_job_that_fits_narrowly_passes(tmp_path):
    job = Job(tmp_path, LOADS)
    done = run_in_container(job, 450, "--fits")
    assert (done.status, done.report["verdict"]) == (0, "pass") and job.files("low")


def test_a_sigkill_from_elsewhere_is_no_oom(tmp_path):
    done = run_in_container(Job(tmp_path, "import os, letgo; letgo.step(); os.kill(os.getpid(), 9)"), 450)
    assert (done.report["verdict"], done.errors) == ("inconclusive", []) and "killed" in done.limits


@pytest.mark.slow
def test_a_killed_loader_worker_is_blamed_on_what_it_kept(tmp_path):
    needs("torch")
    source = """
    import time, letgo, numpy, torch

    class Pictures(torch.utils.data.IterableDataset):
        decoded = []

        def __iter__(self):
            while True:
                self.decoded.append(numpy.ones(1 << 18))  # <- culprit
                yield 0

    for batch in torch.utils.data.DataLoader(Pictures(), num_workers=1):
        time.sleep(0.02)
        letgo.step()
    """
    job = Job(tmp_path, source)
    done = run_in_container(job, 1000)
    assert done.status == 1 and done.oom["cause"] == "leak" and job.blames_the_line(done.oom)
