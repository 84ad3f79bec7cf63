"""The same bytes get the same verdict in every mode that can see them."""

import json
import runpy

import pytest
from jobs import Job
from recording import Recorder, report_on, stack
from support import run_python

import letgo
from letgo._model import ledger
from letgo._model.capture import AllocatorTotals, Capture
from letgo._model.graph import Graph, Label, Node
from letgo._model.job_state import AT_OOM, JobState, OomEvent
from letgo._model.units import GIB, KIB, MIB
from letgo._pipeline.ledgers import analyze_ledger

SOURCE = """
import numpy as np
import pytest

KEPT = []

class Node:
    pass

def keep():
    KEPT.append(np.ones({size}, np.uint8))

def loop():
    node = Node()
    node.data, node.itself = np.ones({size}, np.uint8), node

@pytest.mark.parametrize("number", range({count}))
def test_step(number):
    {function}()

if __name__ == "__main__":
    import letgo
    for _ in range({count}):
        {function}()
        letgo.step()
"""
ROWS = [("keep", 8 * KIB, 40, "fail"), ("keep", 2 * KIB, 600, "pass"), ("loop", 16 * KIB, 25, "fail")]
COLUMNS = "function", "size", "count", "verdict"
PROGRAMS, KEEPERS = (pytest.mark.parametrize(COLUMNS, rows) for rows in (ROWS, ROWS[:2]))


@pytest.fixture
def job(tmp_path, function, size, count):
    return Job(tmp_path, SOURCE.format(function=function, size=size, count=count))


@pytest.fixture
def step(job, function, small_heap):
    return runpy.run_path(str(job.folder / job.name))[function]


def suite_report(folder, file):
    options = "-q", "-p", "letgo.pytest_plugin", "--letgo", "--letgo-report=suite.json"
    run_python("-m", "pytest", *options, file, cwd=folder, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    return json.loads((folder / "suite.json").read_text())


def snapshot_report(folder, size, count, loop="main"):
    """Of a loop that keeps one block at each step."""
    recorder, caller = Recorder(), f"job.py:20:{loop}"
    for _ in range(count):
        temporary = recorder.alloc(MIB, stack("job.py:9:keep", caller))
        recorder.alloc(size, stack("job.py:10:keep", caller))
        recorder.free(temporary)
    return letgo.Report._of(report_on(folder, recorder.snapshot()))


def outcome(report):
    """The verdict, and the kind of each finding that is more than a remark on what is retained."""
    return report["verdict"], [finding["kind"] for finding in report["findings"] if finding["kind"] != "retained"]


def expected(function, verdict):
    return verdict, ["cycle" if function == "loop" else "growth"]


@PROGRAMS
def test_check(step, function, count, verdict):
    assert outcome(letgo.check(step, calls=count).to_dict()) == expected(function, verdict)


@PROGRAMS
def test_run(job, function, verdict):
    assert outcome(job.run().report) == expected(function, verdict)


@PROGRAMS
def test_suite(job, function, verdict):
    assert outcome(suite_report(job.folder, job.name)) == expected(function, verdict)


@KEEPERS
def test_snapshot(tmp_path, function, size, count, verdict):
    """A snapshot shows no holders, which changes the kind alone."""
    assert outcome(snapshot_report(tmp_path, size, count).to_dict()) == (verdict, ["unknown_holder"])


@PROGRAMS
def test_scope(step, function, size, count, verdict):
    """One block has no steps. It shows a cycle as the others do, and of growth only the bytes that are left."""
    with letgo.scope() as scope:
        for _ in range(count):
            step()
    (finding,) = scope.report.findings
    assert finding.bytes_held == size * count
    assert outcome(scope.report.to_dict()) == (expected(function, verdict) if function == "loop" else ("pass", []))


@pytest.mark.parametrize("loop", ["serve", "decode_images", "generate_report", "load_and_score"])
def test_the_name_of_a_function_changes_no_verdict(tmp_path, loop):
    report = snapshot_report(tmp_path, 4 * MIB, 100, loop)
    assert (outcome(report.to_dict()), report.findings[0].bytes_per_call) == (("fail", ["unknown_holder"]), 4 * MIB)


@pytest.mark.parametrize(("foreign", "cause"), [(4 * GIB, "too_large"), (30 * GIB, "other_process")])
def test_a_job_and_a_ledger_give_an_oom_one_cause(foreign, cause):
    total, free, asked = 80 * GIB, GIB, 2 * GIB
    own = total - free - foreign
    log = JobState(oom_event=OomEvent("cuda:0", asked, own, own, free, total))
    site = ledger.Site(0, "plain", read_size=own, failures=1, failed_size=asked, failed_last=True)
    books = ledger.Ledger("recording", (site,), (ledger.Reading(0, total, total - free, own),), status=1)
    heap = Graph((Node(Label("buffer", "torch", "cuda:0"), 1, 1, 1, size=own),), ())
    counters = (AllocatorTotals("torch", "cuda:0", own, own, own),)
    for report in letgo.analyze(Capture(heap, counters=counters, reason=AT_OOM, job_state=log)), analyze_ledger(books):
        assert [finding.cause for finding in report.findings if finding.kind == "oom"] == [cause]


KNOWN = """
import pytest, tvm_ffi.error

def test_watched():
    tvm_ffi.error.convert(bytearray(1 << 20))

@pytest.mark.no_leaks(calls=5)
def test_checked():
    test_watched()
"""


@pytest.mark.parametrize(("version", "is_named"), [("0.1.5", True), ("0.1.9", False)])
def test_a_suite_and_a_check_name_a_known_leak_for_the_same_releases(tmp_path, version, is_named):
    (tmp_path / "tvm_ffi").mkdir()
    (tmp_path / "tvm_ffi/__init__.py").write_text(f"__version__ = {version!r}")
    (tmp_path / "tvm_ffi/error.py").write_text("def convert(data):\n    error = OSError(data)\n    error.me = error\n")
    (tmp_path / "known.py").write_text(KNOWN)
    findings = suite_report(tmp_path, "known.py")["findings"]
    assert ["fixed in 0.1.6" in str(finding["details"]) for finding in findings] == [is_named] * 2
