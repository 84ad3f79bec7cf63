"""OOMs that a machine without a GPU can have: the host's, under a limit on address space."""

import sys

import pytest
from jobs import Job

from letgo._formats.capture_file import read_capture
from letgo._model.units import format_bytes
from letgo._session.job.conclusion import conclude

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


@pytest.mark.slow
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


@pytest.mark.slow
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


FILLING = """
def main():
    history = [{entry} for _ in range({count})]
    for size in 256, 8:
        try:
            while True:
                history.append(block(size))
        except MemoryError:
            pass
    history.pop()
    block(100)
    return history
main()
"""


def test_the_reserve_leaves_room_for_the_capture(tmp_path):
    done = Job(tmp_path, PRELUDE + FILLING.format(entry="np.empty(1, np.uint8)", count=100_000)).run()
    assert done.status == 1 and "capture_failed" not in done.limits
    assert any("`history`" in finding["summary"] for finding in done.report["findings"])


@pytest.mark.slow
def test_with_no_capture_the_cause_is_unknown_and_the_holders_are_the_earlier_ones(tmp_path):
    source = "weights = block(400)\nfor _ in range(6):\n    letgo.step()\n" + FILLING.format(
        entry="[]", count=4_000_000
    )
    done = Job(tmp_path, PRELUDE + "gc.disable()\n" + source).run()
    assert done.status == 1 and "capture_failed" in done.limits and done.oom["cause"] == "unknown"
    assert "`weights`" in done.report["findings"][1]["summary"]


def test_the_report_has_one_total_and_charts_it(tmp_path):
    source = """
weights = block(300)
for _ in range(25):
    letgo.step()
def main():
    results = []
    while True:
        results.append(block(128))
main()
"""
    job = Job(tmp_path, PRELUDE + source)
    done = job.run()
    allocated = done.report["account"]["cpu"]["allocated"]
    assert allocated > 2 << 30 and f"{format_bytes(allocated)} was allocated" in done.oom["details"][0]
    (timeline,) = conclude([read_capture(path) for path in job.files("exit")]).exhibits.timelines
    assert sum(band.values[-1] for band in timeline.series) == allocated
