"""OOMs that a machine without a GPU can have: the host's, under a limit on address space."""

import sys

import pytest
from jobs import Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")

PRELUDE = """
import gc, resource, sys
import numpy as np
import letgo
letgo.step()
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (3 << 30)
resource.setrlimit(resource.RLIMIT_AS, (size, size))
def block(mebibytes):
    return np.empty(mebibytes << 20, np.uint8)
"""


def test_a_growing_list(tmp_path):
    source = """
def main():
    history = []
    while True:
        history.append(block(100))  # <- culprit
        letgo.step()
main()
"""
    job = Job(tmp_path, PRELUDE + source)
    done = job.run()
    assert done.status == 1 and "MemoryError: Unable to allocate 100. MiB" in done.stderr
    assert done.report["findings"][0] == done.oom and job.blames_the_line(done.oom)
    assert done.oom["cause"] == "leak" and "a request of 100.0 MiB" in done.oom["summary"]
    assert job.offline().report == done.report


def test_cycles_with_the_collector_off(tmp_path):
    source = """
class Node:
    def __init__(self):
        self.data = block(100)
        self.me = self  # <- culprit
gc.disable()
for _ in range(100):
    Node()
    letgo.step()
"""
    job = Job(tmp_path, PRELUDE + source)
    done = job.run()
    assert done.oom["cause"] == "garbage" and job.blames_the_line(done.oom)
    guarded = job.run(options=["--guard"])
    assert guarded.status == 0 and "guarded" in guarded.limits and job.blames_the_line(guarded.errors[0])


def test_a_request_that_is_too_large_lists_the_holders(tmp_path):
    source = """
def main():
    weights = block(500)
    for _ in range(25):
        letgo.step()
    try:
        block(8000)
    except MemoryError as error:
        raise RuntimeError("the step failed") from error
main()
"""
    done = Job(tmp_path, PRELUDE + source).run()
    assert [finding["cause"] for finding in done.errors] == ["too_large"]
    assert "500.0 MiB" in done.report["findings"][1]["summary"] and "weights" in done.report["findings"][1]["summary"]


def test_another_exception_is_no_oom(tmp_path):
    done = Job(tmp_path, PRELUDE + "raise ValueError('cannot allocate 5 bytes')").run()
    assert (done.status, done.report["verdict"]) == (1, "inconclusive") and not done.errors


def test_a_report_says_when_there_was_no_memory_for_the_capture(tmp_path):
    source = """
def main():
    history = [np.empty(1, np.uint8) for _ in range(100_000)]
    for size in 256, 8:
        try:
            while True:
                history.append(block(size))
        except MemoryError:
            pass
    history.pop()
    block(100)
main()
"""
    done = Job(tmp_path, PRELUDE + source).run()
    assert done.status == 1 and done.oom and "capture_failed" in done.limits
