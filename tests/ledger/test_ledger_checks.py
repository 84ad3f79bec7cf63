"""`check`, `scope` and captures on native memory, on the simulator and on a GPU."""

import json
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
from ledger_support import CUDA_CALLS, errors, line_of, places
from support import MIB

WORKSPACE = 128 << 10
NO_CUPTI = {"LETGO_CUPTI": "/no/such/libcupti.so"}


def line(mark):
    return line_of(CUDA_CALLS, mark)


def script(machine, tmp_path, source, **env):
    """What the script prints, as JSON."""
    path = tmp_path / "script.py"
    path.write_text(f"import json, letgo\nfrom cuda_calls import *\n{textwrap.dedent(source)}")
    return json.loads(machine.python(path, **env))


@pytest.mark.parametrize(
    ("function", "mark", "device", "size", "call"),
    [
        ("lost_on_error", "convolve", "cuda:0", 3 * MIB, "cuMemAlloc"),
        ("lost_from_a_pool", "lost_from_a_pool", "cuda:0", WORKSPACE, "cuMemAllocAsync"),
        ("lost_pinned", "lost_pinned", "cpu", WORKSPACE, "cuMemAllocHost"),
    ],
)
def test_lost_memory_gets_its_bytes_function_and_line(machine, function, mark, device, size, call):
    (finding,) = errors(machine.check(CUDA_CALLS, function))
    assert (finding["kind"], finding["device"], finding["bytes_per_call"]) == ("unknown_holder", device, size)
    assert places(finding)[0] == line(mark)
    assert call in finding["summary"]


def test_a_loss_in_one_call_of_four(machine):
    (finding,) = errors(machine.check(CUDA_CALLS, "lost_now_and_then"))
    assert finding["bytes_per_call"] == pytest.approx(3 * MIB / 4, rel=0.05)


def test_memory_that_no_allocation_call_stands_behind(machine):
    (finding,) = errors(machine.check(CUDA_CALLS, "lost_array"))
    assert finding["bytes_per_call"] == pytest.approx(2 * MIB, rel=0.05)
    assert "arrays" in finding["summary"]


def test_a_finalizer_in_a_cycle_gets_the_cycle_and_both_lines(machine):
    (finding,) = errors(machine.check(CUDA_CALLS, "plan_in_a_cycle"))
    assert (finding["kind"], finding["device"], finding["freed_by_gc"]) == ("cycle", "cuda:0", True)
    assert finding["bytes_per_call"] == WORKSPACE
    assert {hop["edge"] for hop in finding["path"]} >= {".executor", ".plan"}
    assert places(finding)[0] in (line("Executor"), line("plan_in_a_cycle"))
    assert {line("allocate"), line("Plan")} <= set(places(finding))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("two_cycles", [("cycle", 5 * WORKSPACE, "Descriptor"), ("cycle", WORKSPACE, "Plan")]),
        ("cycle_and_loss", [("unknown_holder", 3 * MIB, "convolve"), ("cycle", WORKSPACE, "Plan")]),
        ("finalized_by_weakref", [("cycle", WORKSPACE, "allocate")]),
        ("plans_in_a_list", [("growth", WORKSPACE, "plans_in_a_list")]),
        ("cycle_once", [("cycle", None, "Plan")]),
    ],
)
def test_each_cause_gets_its_own_bytes(machine, function, expected):
    findings = errors(machine.check(CUDA_CALLS, function))
    assert [(one["kind"], one["bytes_per_call"]) for one in findings] == [row[:2] for row in expected]
    for finding, (_, _, mark) in zip(findings, expected, strict=True):
        assert finding["path"] or finding["kind"] == "unknown_holder"
        assert line(mark) in places(finding)


@pytest.mark.parametrize(
    "function",
    [
        "no_error",
        "plan_without_a_cycle",
        "plans_in_a_bounded_deque",
        "first_use_workspace",
        "freed_every_eighth_call",
        "host_plan_for_each_shape",
    ],
)
def test_healthy_code_passes(machine, function):
    report = machine.check(CUDA_CALLS, function)
    assert (report["verdict"], report["limits"]) == ("pass", [])


def test_a_cache_bounded_by_hand_is_given_time_to_fill(simulated):
    assert simulated.check(CUDA_CALLS, "addresses_bounded_by_hand")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("function", "size"), [("host_leak_with_one_shape", 100 << 10), ("large_host_leak_with_new_shapes", 4 * MIB)]
)
def test_the_libraries_caches_do_not_excuse_a_leak_on_the_host(machine, function, size):
    (finding,) = errors(machine.check(CUDA_CALLS, function))
    assert (finding["device"], finding["bytes_per_call"]) == ("cpu", pytest.approx(size, rel=0.1))


@pytest.mark.parametrize(
    ("function", "control", "excess"),
    [
        ("lost_on_error", "no_error", [3 * MIB]),
        ("lost_twice", "lost_on_error", [3 * MIB]),
        ("lost_on_error", "lost_on_error", []),
        ("plan_in_a_cycle", "plan_without_a_cycle", [WORKSPACE]),
    ],
)
@pytest.mark.slow
def test_only_the_excess_over_a_control_counts(machine, function, control, excess):
    report = machine.check(CUDA_CALLS, function, "--control", control)
    assert [finding["bytes_per_call"] for finding in errors(report)] == excess


@pytest.mark.parametrize("env", [{}, NO_CUPTI])
def test_check_stops_before_native_memory_fills_the_device(simulated, env):
    (finding,) = errors(simulated.check(CUDA_CALLS, "lost_gibibytes", "--calls", "500", **env))
    assert finding["bytes_per_call"] == 1024 * MIB


@pytest.mark.parametrize(
    ("env", "code"),
    [
        (NO_CUPTI, "no_cupti"),
        ({"LETGO_LEDGER": "0"}, "ledger_aside"),
        ({"NSYS_PROFILING_SESSION_ID": "1"}, "ledger_aside"),
    ],
)
@pytest.mark.slow
def test_the_drivers_totals_stand_in_for_the_ledger(machine, env, code):
    report = machine.check(CUDA_CALLS, "large_plan_in_a_cycle", **env)
    (finding,) = errors(report)
    assert (finding["kind"], finding["bytes_per_call"]) == ("cycle", pytest.approx(4 * MIB, rel=0.02))
    assert [limit["code"] for limit in report["limits"]] == [code]


def test_the_drivers_totals_tell_a_loss_from_a_first_use(machine):
    (finding,) = errors(machine.check(CUDA_CALLS, "lost_on_error", **NO_CUPTI))
    assert finding["bytes_per_call"] == pytest.approx(4 * MIB, rel=0.02)  # with the driver's rounding
    assert machine.check(CUDA_CALLS, "first_use_workspace", **NO_CUPTI)["verdict"] == "pass"


def test_scope(machine, tmp_path):
    source = """
        driver()
        reports = []
        for function, strict in (no_error, True), (lost_on_error, False), (lost_on_error, True), (cycle_once, False):
            with letgo.scope(strict) as block:
                function()
            reports.append(block.report.to_dict())
        print(json.dumps(reports))
    """
    reports = script(machine, tmp_path, source)
    assert [
        [(one["kind"], one["severity"], one["bytes_held"]) for one in report["findings"]] for report in reports
    ] == [
        [],
        [("retained", "note", 3 * MIB)],
        [("retained", "error", 3 * MIB)],
        [("cycle", "error", 8 * MIB)],
    ]
    assert places(reports[2]["findings"][0])[0] == line("convolve")
    assert reports[0]["account"]["cuda:0"]["lines"]["context and earlier native allocations"] > 100 * MIB


def test_saved_captures_keep_the_ledger(machine, tmp_path):
    source = f"""
        with letgo.scope():
            driver()
        for number in range(4):
            for _ in range(10):
                lost_on_error()
            letgo.save(letgo.capture(), f"{tmp_path}/{{number}}.letgo")
        print(0)
    """
    script(machine, tmp_path, source)
    report = machine.letgo("report", *sorted(tmp_path.glob("*.letgo")))
    (finding,) = errors(report)
    assert (finding["kind"], places(finding)[0]) == ("unknown_holder", line("convolve"))
    assert report["account"]["cuda:0"]["lines"]["native: direct CUDA calls"] == 40 * 3 * MIB


def test_a_capture_starts_neither_the_ledger_nor_cuda(machine, tmp_path):
    source = """
        before = letgo.analyze(letgo.capture()).to_dict()
        lost_on_error()
        print(json.dumps([before, letgo.analyze(letgo.capture()).to_dict()]))
    """
    before, after = script(machine, tmp_path, source)
    assert "cuda:0" not in before["account"] and before["limits"] == []
    assert [limit["code"] for limit in after["limits"]] == ["ledger_idle"]
    assert after["account"]["cuda:0"]["lines"]["context and native allocations"] > 100 * MIB


def test_starting_the_ledger_does_not_start_cuda(machine, tmp_path):
    source = """
        letgo.check(lambda: None, calls=4)
        print(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
    """
    not_initialised = 3
    assert script(machine, tmp_path, source) == not_initialised


@pytest.mark.slow
def test_cupti_is_free_by_the_time_torchs_profiler_asks(simulated, tmp_path):
    source = """
        letgo.check(no_error, calls=4)
        import torch
        def subscribe():
            return driver().cuptiSubscribe(byref(c_void_p()), None, None)
        before = subscribe()
        with torch.profiler.profile():
            during = subscribe()
        print(json.dumps([before, during, letgo.analyze(letgo.capture()).to_dict()["limits"]]))
    """
    before, during, (limit,) = script(simulated, tmp_path, source)
    assert (before, during, limit["code"]) == (39, 0, "ledger_aside")
    assert "torch.profiler" in limit["message"]


@pytest.mark.parametrize(
    "start",
    [
        "from torch.profiler import _cupti_monitor as monitor; monitor._find_cupti_library()",
        "from cupti import cupti",
    ],
    ids=["torch's monitor", "cupti-python"],
)
@pytest.mark.slow
def test_cupti_is_free_for_those_who_call_it_from_python(simulated, tmp_path, start):
    if "torch" in start and not any(Path(find_spec("torch").origin).parent.glob("profiler/_cupti_monitor.py")):
        pytest.skip("this torch has no monitor")
    (tmp_path / "cupti").mkdir()
    for name in "__init__.py", "cupti.py":
        (tmp_path / "cupti" / name).touch()
    source = f"""
        letgo.check(no_error, calls=4)
        before = driver().cuptiSubscribe(byref(c_void_p()), None, None)
        {start}
        print([before, driver().cuptiSubscribe(byref(c_void_p()), None, None)])
    """
    assert script(simulated, tmp_path, source, TORCH_CUPTI_MONITOR_LIBCUPTI_PATH="libcupti.so.13") == [39, 0]


def test_a_buffer_and_the_block_beneath_it_count_once(simulated, tmp_path):
    source = """
        import numpy
        def register():
            PLANS.append(numpy.ones(MIB, dtype="uint8"))
            driver().cuMemHostRegister_v2(c_void_p(PLANS[-1].ctypes.data), c_uint64(MIB), 0)
        print(json.dumps(letgo.check(register, calls=19).to_dict()))
    """
    (finding,) = errors(script(simulated, tmp_path, source))
    assert (finding["kind"], finding["bytes_per_call"]) == ("growth", MIB)


@pytest.mark.parametrize(
    ("garbage", "live", "expected"),
    [([17, 3, 2, 2], [0, 0, 0, 0], [("cycle", 4 * MIB)]), ([1, 1, 1, 1], [17, 3, 2, 2], [])],
)
def test_piles_that_the_collector_clears_between_captures(simulated, tmp_path, garbage, live, expected):
    source = f"""
        import gc
        from letgo._judge.policy import Policy
        from letgo._capture.process import take_baseline, take_capture
        from letgo._render.json import report_to_dict
        from letgo._session.explain import explain
        gc.disable()
        captures = [take_baseline()[0]]
        for step, waiting, held in zip(range(20, 100, 20), {garbage}, {live}):
            for left in reversed(range(20)):
                plan = Plan(4 * MIB)
                PLANS += [plan] * (waiting <= left < waiting + held)
                plan.itself = plan if left < waiting else None
                del plan
            captures.append(take_capture("step", step))
            PLANS.clear()
            gc.collect()
        print(json.dumps(report_to_dict(explain(captures, Policy(collector_on=True)))))
    """
    assert [(one["kind"], one["bytes_per_call"]) for one in errors(script(simulated, tmp_path, source))] == expected
