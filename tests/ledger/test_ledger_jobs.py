"""The ledger under `letgo run` and `letgo exec`."""

import subprocess
import sys

import pytest
from ledger_support import CUDA_CALLS, GPU_CALLS, errors, line_of, places
from support import MIB, ROOT, run_letgo

import letgo

JOB = """
import gc, importlib, sys, time, letgo
module, function, collector = sys.argv[1:]
call = getattr(importlib.import_module(module), function)
gc.set_threshold(100) if collector == "on" else gc.disable()
for _ in range(300):
    call()
    time.sleep(0.003)
    letgo.step()
"""


@pytest.fixture
def job(tmp_path):
    (path := tmp_path / "job.py").write_text(JOB)
    return path


@pytest.mark.parametrize(
    ("function", "collector", "kind", "size", "mark"),
    [
        ("lost_on_error", "on", "unknown_holder", 3 * MIB, "convolve"),
        ("large_plan_in_a_cycle", "off", "cycle", 4 * MIB, "Plan"),
        ("large_plan_in_a_cycle", "on", "cycle", 4 * MIB, "Plan"),
    ],
)
def test_run_finds_a_native_leak(machine, job, function, collector, kind, size, mark):
    status, report = machine.watch("run", job, "cuda_calls", function, collector)
    (finding,) = errors(report)
    assert (status, finding["kind"], finding["device"]) == (1, kind, "cuda:0")
    assert finding["bytes_per_call"] == pytest.approx(size, rel=0.05)
    assert line_of(CUDA_CALLS, mark) in places(finding)
    assert report["account"]["cuda:0"]["lines"]["context"] > 100 * MIB


def test_run_does_not_blame_a_cycle_for_memory_that_it_has_given_back(machine, job):
    status, report = machine.watch("run", job, "cuda_calls", "closed_plan_in_a_cycle", "on")
    assert (status, report["verdict"]) == (0, "pass")


LATE = """
import sys, letgo
sys.path.insert(0, {folder!r})
import cuda_calls
from letgo._capture.backends.ledger.recording import current_ledger
for step in range(400):
    cuda_calls.launch_and_keep(1, 0)
    letgo.step()
print(current_ledger().now.launches, file=open(sys.argv[2], "w"))
for step in range(1500):
    getattr(cuda_calls, sys.argv[1])()
    letgo.step()
"""


@pytest.mark.parametrize(("function", "status"), [("host_plan_for_each_shape", 0), ("host_leak_with_one_shape", 1)])
@pytest.mark.slow
def test_launches_are_skipped_until_they_could_excuse_a_rise(simulated, tmp_path, function, status):
    (program := tmp_path / "late.py").write_text(LATE.format(folder=str(CUDA_CALLS.parent)))
    _, report = simulated.watch("run", program, function, tmp_path / "launches")
    assert int((tmp_path / "launches").read_text()) < 300
    assert [finding["kind"] for finding in errors(report)] == ["unknown_holder"] * status


@pytest.mark.parametrize(("program", "status", "kinds"), [("late_finalizer", 1, ["late_free"]), ("weights", 0, [])])
def test_exec_watches_a_program_that_is_not_python(machine, program, status, kinds):
    ended, report = machine.watch("exec", "--", machine.built / "programs", program)
    assert (ended, [finding["kind"] for finding in errors(report)]) == (status, kinds)
    assert [finding["kind"] for finding in errors(machine.letgo("report", machine.folder))] == kinds


def test_exec_reports_each_child_once_in_its_own_language(machine, job):
    script = '"$0" never_freed; "$1" "$2" cuda_calls lost_on_error on; true'
    _, report = machine.watch("exec", "--", "sh", "-c", script, machine.built / "programs", sys.executable, job)
    python, native = errors(report)
    assert places(python)[0] == line_of(CUDA_CALLS, "convolve")
    assert native["culprits"][0]["function"] == "make_plan"


def test_a_python_that_letgo_does_not_run_in_is_not_blamed_for_its_calls(machine):
    source = f"import sys; sys.path[:0] = [{str(CUDA_CALLS.parent)!r}]; from cuda_calls import *\n"
    source += "for _ in range(100): lost_on_error()"
    _, report = machine.watch("exec", "--", sys.executable, "-I", "-c", source)
    (finding,) = errors(report)
    assert (finding["bytes_held"], finding["culprits"]) == (300 * MIB, [])


@pytest.mark.gpu
@pytest.mark.parametrize("collector", ["on", "off"])
def test_run_finds_cufft_plans(make_machine, job, collector):
    (finding,) = errors(make_machine(real=True).watch("run", job, "gpu_calls", "plans_wait", collector)[1])
    assert (finding["kind"], finding["bytes_per_call"]) == ("cycle", pytest.approx(8 * MIB, rel=0.05)), finding
    assert line_of(GPU_CALLS, "FftPlan") in places(finding)


@pytest.mark.gpu
@pytest.mark.parametrize("function", ["libraries", "new_fft_length", "new_image_size", "new_stream", "graph_replay"])
def test_run_passes_healthy_code(make_machine, job, function):
    status, report = make_machine(real=True).watch("run", job, "gpu_calls", function, "on")
    assert (status, report["verdict"]) == (0, "pass"), report["findings"]


@pytest.mark.gpu
@pytest.mark.parametrize(("words", "status"), [([], 1), (["fixed"], 0)])
def test_exec_on_the_example(make_machine, tmp_path, words, status):
    program = tmp_path / "plan_workspace"
    subprocess.run(["nvcc", "-g", ROOT / "examples" / "plan_workspace.cu", "-o", program], check=True)
    ended, report = make_machine(real=True).watch("exec", "--", program, *words)
    assert (ended, report["verdict"]) == (status, "fail" if status else "pass")
    for finding in errors(report):
        assert "128 KiB x 10,000 = 1.22 GiB on cuda:0 from make_plan" in finding["summary"]


def test_run_sees_the_native_bytes_that_frequent_collections_free(simulated, job):
    job.write_text(JOB.replace("range(300)", "range(40)").replace("time.sleep(0.003)", "[[] for _ in range(3000)]"))
    job.write_text(job.read_text().replace("gc.set_threshold(100)", "gc.set_threshold(20, 10, 10**6)"))
    simulated.watch("run", job, "cuda_calls", "large_plan_in_a_cycle", "on")
    (last,) = simulated.folder.glob("*-exit.letgo")
    assert letgo.load(last).job_state.swept.get("cuda:0", 0) >= 30 * 4 * MIB


def test_exec_counts_processes_and_not_their_files(simulated):
    become = "import os, sys, letgo; letgo.step(); os.execv(sys.argv[1], sys.argv[1:])"
    script = '"$0" weights; "$1" -c "$2" "$0" weights; true'
    simulated.watch("exec", "--", "sh", "-c", script, simulated.built / "programs", sys.executable, become)
    assert "too little evidence in 2 processes" in run_letgo("report", simulated.folder).stdout
