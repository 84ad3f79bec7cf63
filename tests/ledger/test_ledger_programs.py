"""What the ledger concludes of programs that are not Python."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support import MIB, ROOT

from letgo._pipeline.ledgers import analyze_ledger
from letgo._render.text import render_text

WORKSPACE = 128 << 10
SOURCE = Path(__file__).with_name("programs.c")
LINE = next(number for number, text in enumerate(SOURCE.read_text().splitlines(), 1) if "the allocating line" in text)


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize(
    ("program", "kind", "blocks"),
    [
        ("never_freed", "unknown_holder", 2000),
        ("late_finalizer", "late_free", 2000),
        ("late_without_kernels", "late_free", 2000),
        ("collected_now_and_then", "late_free", 150),
        ("error_path", "unknown_holder", 201),
    ],
)
def test_a_leak_gets_its_size_and_line(machine, program, kind, blocks):
    (finding,) = errors(analyze_ledger(machine.ledger(program)))
    assert (finding.kind, finding.bytes_held, finding.bytes_per_call) == (kind, blocks * WORKSPACE, WORKSPACE)
    assert finding.culprits[0].function == "make_plan"
    if shutil.which("addr2line"):
        assert (finding.culprits[0].file, finding.culprits[0].line) == (str(SOURCE), LINE)


def test_blocks_that_only_the_end_of_their_context_frees_are_a_leak(machine):
    (finding,) = errors(analyze_ledger(machine.ledger("contexts")))
    assert (finding.kind, finding.bytes_held) == ("unknown_holder", 200 * MIB)
    assert "context was destroyed" in finding.details[-1]


@pytest.mark.parametrize(
    "program",
    [
        "freed_at_once",
        "weights",
        "weights_initialised",
        "bounded_cache",
        "batches",
        "forward_and_backward",
        "one_stack",
        "failures",
    ],
)
def test_a_healthy_program_passes(machine, program):
    report = analyze_ledger(machine.ledger(program))
    assert report.verdict == "pass", render_text(report)


def test_a_program_that_dies_of_a_failed_request(machine):
    (finding,) = errors(analyze_ledger(machine.ledger("out_of_memory", status=7)))
    assert (finding.kind, finding.cause, finding.culprits[0].function) == ("oom", "too_large", "failures")


def test_a_failed_request_is_not_blamed_once_another_has_succeeded(machine):
    assert analyze_ledger(machine.ledger("recovers", status=7)).verdict == "pass"


@pytest.mark.parametrize("program", ["never_freed", "tensors"])
def test_the_account_adds_up_to_the_drivers_figure(machine, program):
    ledger = machine.ledger(program)
    lines, (reading,) = analyze_ledger(ledger).account["cuda:0"].lines, ledger.readings
    assert sum(lines.values()) == reading.used
    assert lines["context"] > 100 * MIB
    assert lines["native: programs"] > 180 * MIB
    assert abs(lines.get("unexplained", 0)) < 0.02 * reading.process


@pytest.mark.parametrize(
    ("env", "line"),
    [
        ({"SIMULATED_NEIGHBOUR": "1"}, "other processes"),
        ({"SIMULATED_NEIGHBOUR": "1", "SIMULATED_CONTAINER": "1"}, "context, other processes and unexplained"),
        ({"SIMULATED_CONTAINER": "1"}, "native: programs"),
    ],
)
def test_the_account_on_a_shared_device_and_in_a_container(simulated, env, line):
    report = analyze_ledger(simulated.ledger("weights", **env))
    lines = report.account["cuda:0"].lines
    assert lines[line] > 450 * MIB
    assert ("context" in lines) == (len(env) == 1) == (not report.limits)


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [["-g"], ["-g", "-O2", "-cudart", "shared"]])
def test_the_example(make_machine, tmp_path, flags):
    machine, program = make_machine(real=True), tmp_path / "plan_workspace"
    subprocess.run(["nvcc", *flags, ROOT / "examples" / "plan_workspace.cu", "-o", program], check=True)
    machine.run(program)
    (finding,) = errors(analyze_ledger(machine.only_ledger()))
    assert finding.kind == "late_free"
    assert "128 KiB x 10,000 = 1.22 GiB on cuda:0 from make_plan" in finding.summary
    next(machine.folder.glob("*.ledger")).unlink()
    machine.run(program, "fixed")
    assert analyze_ledger(machine.only_ledger()).verdict == "pass"
