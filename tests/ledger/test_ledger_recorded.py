"""The analysis, on ledgers and captures from a real GPU."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from ledger_support import errors
from support import MIB, run_letgo

import letgo
from letgo._formats.ledger import read_ledger, write_ledger
from letgo._launch.injection import ledger_report
from letgo._model.errors import InputError
from letgo._model.ledger import Firsts

DATA = Path(__file__).with_name("data")
LEAKY, FIXED = DATA / "plan_workspace.ledger", DATA / "plan_workspace_fixed.ledger"


def captures_of(name):
    return sorted(map(letgo.load, (DATA / name).iterdir()), key=lambda capture: capture.step)


def report_of(name):
    return letgo.analyze(*captures_of(name)).to_dict()


def test_report_reads_a_ledger_by_its_name_its_contents_or_its_folder(tmp_path):
    (tmp_path / "job").mkdir()
    for path in shutil.copy(LEAKY, tmp_path / "renamed"), Path(shutil.copy(LEAKY, tmp_path / "job")).parent:
        done = run_letgo("report", path)
        assert done.returncode == 1
        assert "128 KiB x 10,000 = 1.22 GiB on cuda:0 from make_plan" in done.stdout
        assert "plan_workspace.cu:23" in done.stdout
    assert run_letgo("report", FIXED).returncode == 0


def test_processes_on_one_device_do_not_count_each_other():
    report = json.loads(run_letgo("report", "--format", "json", LEAKY, FIXED).stdout)
    lines = report["account"]["cuda:0"]["lines"]
    assert lines["native: plan_workspace"] == 10_001 * (128 << 10)
    assert "other processes" not in lines


@pytest.mark.parametrize(
    ("name", "kind", "size", "words"),
    [
        ("plans_wait", "cycle", 8 * MIB, "cufftPlan1d (cuFFT)"),
        ("plans_wait_no_cupti", "cycle", 8 * MIB, "native code"),
        ("plans_never_destroyed", "unknown_holder", 8 * MIB, "cufftPlan1d (cuFFT)"),
        ("error_path", "unknown_holder", 4 * MIB, "cudaMalloc"),
        ("foreign_tensors_kept", "growth", 2 * MIB, "KEPT"),
    ],
)
def test_a_leak_is_one_finding_with_its_bytes(name, kind, size, words):
    (finding,) = errors(report_of(name))
    assert (finding["kind"], finding["device"]) == (kind, "cuda:0")
    assert finding["bytes_per_call"] == pytest.approx(size, rel=0.01)
    assert words in " ".join([finding["summary"], *finding["details"]])


def test_the_ledgers_rate_is_the_drivers():
    before, after = captures_of("plans_never_destroyed")[-2:]
    rise = after.ledger.readings[0].process - before.ledger.readings[0].process
    (finding,) = errors(report_of("plans_never_destroyed"))
    assert finding["bytes_per_call"] == pytest.approx(rise / (after.step - before.step), rel=0.01)


@pytest.mark.parametrize("name", ["libraries", "new_fft_length", "new_image_size", "new_matmul_shape", "new_stream"])
def test_the_libraries_workspaces_and_caches_pass(name):
    report = report_of(name)
    assert report["verdict"] == "pass"
    assert all("cache" in finding["summary"] for finding in report["findings"])


@pytest.mark.parametrize("name", ["new_image_size", "new_matmul_shape", "new_stream"])
def test_the_same_growth_with_nothing_new_on_the_gpu_is_a_leak(name):
    captures = (replace(one, ledger=replace(one.ledger, firsts=Firsts())) for one in captures_of(name))
    assert [finding["kind"] for finding in errors(letgo.analyze(*captures).to_dict())] == ["unknown_holder"]


@pytest.mark.parametrize("name", sorted(folder.name for folder in DATA.iterdir() if any(folder.glob("*.letgo"))))
def test_every_account_adds_up_to_the_drivers_figure(name):
    for capture in captures_of(name):
        lines = letgo.analyze(capture).to_dict()["account"]["cuda:0"]["lines"]
        assert sum(lines.values()) == capture.ledger.readings[0].used
        assert min(lines.values()) > 0


@pytest.mark.parametrize("name", ["gpt2", "gpt2_expandable", "gpt2_async"])
def test_the_account_of_gpt2(name):
    account, last = report_of(name)["account"]["cuda:0"], captures_of(name)[-1]
    lines, parameters = account["lines"], 124_439_808
    assert lines["unexplained"] < 0.02 * last.ledger.readings[0].process
    assert lines["reachable"] == pytest.approx(3 * 4 * parameters, rel=0.01)  # with Adam's two moments
    assert lines["reachable"] + lines["held by C++"] + lines["allocator cache"] == account["reserved"]
    assert [name for name in lines if name.startswith("native")] == ["native: cuBLAS"]


def test_the_lines_of_libraries_graph_pools_and_foreign_tensors():
    assert {f"native: {name}" for name in ("cuBLAS", "cuDNN", "cuFFT", "cuSOLVER")} < lines_of("libraries").keys()
    assert lines_of("graph_replay")["graph pools"] == pytest.approx(130 * MIB, rel=0.01)
    foreign = lines_of("foreign_tensors_kept")
    assert foreign["reachable"] == (8 + 19 * 2) * MIB
    assert not any(name.startswith("native") for name in foreign) and foreign.get("unexplained", 0) <= 2 * MIB


def lines_of(name):
    return report_of(name)["account"]["cuda:0"]["lines"]


def test_a_ledger_is_written_as_it_was_read(tmp_path):
    write_ledger(read_ledger(LEAKY), tmp_path / "copy.ledger")
    assert read_ledger(tmp_path / "copy.ledger") == read_ledger(LEAKY)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[: len(text) // 2], "cut off or damaged"),
        (lambda text: text.replace(b'"version":1', b'"version":2'), "upgrade letgo"),
        (lambda text: text.replace(b'"readings"', b'"other"'), "it has no 'readings'"),
        (lambda text: text.replace(b'"count":0', b'"count":-1'), "out of range"),
        (lambda text: b"[]", "not a CUDA ledger"),
    ],
)
def test_a_bad_ledger_is_refused_with_its_cause(tmp_path, change, words):
    (path := tmp_path / "bad.ledger").write_bytes(change(LEAKY.read_bytes()))
    done = run_letgo("report", path)
    assert done.returncode == 2
    assert words in done.stderr and "bad.ledger" in done.stderr


def test_a_ledger_with_any_one_value_changed_is_reported_or_refused(tmp_path):
    chance, path, outcomes = random.Random(5), tmp_path / "changed.ledger", set()
    for _ in range(300):
        data = json.loads(LEAKY.read_bytes())
        holder, key = data, chance.choice([*list(data)[1:], *["sites"] * 30, *["readings"] * 10])
        while isinstance(holder[key], dict | list) and holder[key] and chance.random() < 0.9:
            holder = holder[key]
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = chance.choice([0, 1, -1, 1 << 63, 0.5, "", None, [], {}, True])
        path.write_text(json.dumps(data, separators=(",", ":")))
        try:
            outcomes.add(ledger_report(path).verdict)
        except InputError:
            outcomes.add("refused")
    assert {"fail", "refused"} <= outcomes
