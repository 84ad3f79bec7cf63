"""`letgo fix` as a user runs it."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import MIB, needs, run_letgo, run_python

ROWS = """\
import numpy

rows = []


def step():
    batch = numpy.random.default_rng().random((512, 512))
    rows.append(batch[0])
    with open("best.txt", "w") as file:
        file.write("trial")
    return len(rows), float(rows[-1].sum())
"""
TRAINING = """\
import time
import torch

model = torch.nn.Sequential(torch.nn.Linear(16, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 16)).to("DEVICE")
optimizer = torch.optim.SGD(model.parameters(), 0.01)
total, began = 0, time.time()
for step in range(STEPS):
    model(torch.randn(256, 16, device="DEVICE")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    total += model(torch.randn(256, 16, device="DEVICE")).abs().mean()
print(time.time() - began)
"""


def fix(folder, *words, **options):
    done = run_letgo("fix", *words, cwd=folder, timeout=1200, **options)
    if "allows no sandbox" in done.stdout + done.stderr:
        pytest.skip("this machine allows no sandbox")
    return done


def fix_as_json(folder, *words, **options):
    done = fix(folder, "--format", "json", *words, **options)
    return done.returncode, json.loads(done.stdout)


def test_a_diff_is_printed_and_no_file_changes(tmp_path):
    (tmp_path / "work.py").write_text(ROWS)
    (tmp_path / "best.txt").write_text("mine")
    done = fix(tmp_path, "--steps", 19, "work.py:step")
    assert done.returncode == 0, done.stderr
    assert "-    rows.append(batch[0])\n+    rows.append(batch[0].copy())\n" in done.stdout
    assert done.stdout.startswith("--- a/work.py\n+++ b/work.py\n")
    assert "will run several times" in done.stderr.splitlines()[0]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"work.py": ROWS, "best.txt": "mine"}


@pytest.mark.slow
def test_apply_writes_the_edit_and_a_test_that_needs_it(tmp_path):
    (file := tmp_path / "work.py").write_text(ROWS)
    status, outcome = fix_as_json(tmp_path, "--apply", "--test", "test_rows.py", "--steps", 19, "work.py:step")
    [edit] = outcome["edits"]
    assert (status, outcome["applied"], edit["action"], edit["line"]) == (0, True, "copy", 8), outcome
    assert edit["bytes_before"] > 36 * MIB > MIB > edit["bytes_after"]
    assert file.read_text() == ROWS.replace("batch[0])", "batch[0].copy())")
    assert run_python("-m", "pytest", "test_rows.py", cwd=tmp_path).returncode == 0
    file.write_text(ROWS)
    assert run_python("-m", "pytest", "test_rows.py", cwd=tmp_path).returncode == 1


@pytest.mark.slow
def test_an_edit_that_changes_a_result_is_rejected(tmp_path):
    source = ROWS.replace("    return len", "    numpy.negative(batch, batch)\n    return len")
    (tmp_path / "work.py").write_text(source)
    status, outcome = fix_as_json(tmp_path, "--apply", "--steps", 19, "work.py:step")
    tried = [(one["action"], one["reason"]) for one in outcome["rejected"] if one["was_run"]]
    assert (status, tried, outcome["edits"]) == (1, [("copy", "the returned values change")], [])
    assert (tmp_path / "work.py").read_text() == source


def test_results_that_vary_give_status_3(tmp_path):
    source = ROWS.replace("len(rows)", '__import__("os").urandom(8)')
    (tmp_path / "work.py").write_text(source)
    done = fix(tmp_path, "--apply", "--steps", 19, "work.py:step")
    assert (done.returncode, done.stdout, (tmp_path / "work.py").read_text()) == (3, "", source)
    assert "Could not verify: the returned values differ between two runs" in done.stderr


@pytest.mark.slow
def test_a_package_is_verified_and_never_edited(tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    (site / "rows.py").write_text(ROWS)
    (tmp_path / "work.py").write_text("from rows import step")
    words = "--apply", "--steps", 19, "work.py:step"
    status, outcome = fix_as_json(tmp_path, *words, env={"PYTHONPATH": str(site)})
    assert (status, outcome["applied"], outcome["diff"], (site / "rows.py").read_text()) == (1, False, "", ROWS)
    assert outcome["upstream_diff"].startswith("--- a/rows.py\n")


def start(folder, *words):
    command = [sys.executable, "-m", "letgo", "fix", "--apply", *words]
    child = subprocess.Popen(
        command, cwd=folder, stderr=subprocess.PIPE, text=True, env={**os.environ, "TMPDIR": str(folder)}
    )
    assert "several times" in child.stderr.readline()
    return child


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_all_as_it_was(number, tmp_path):
    (tmp_path / "work.py").write_text("import time\ntime.sleep(600)")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    child = start(tmp_path, "work.py")
    signal.signal(signal.SIGINT, previous)
    child.send_signal(number)
    child.communicate(timeout=120)
    assert (child.returncode, os.listdir(tmp_path)) == (130, ["work.py"])


@pytest.mark.slow
def test_a_file_that_changes_meanwhile_is_left_alone(tmp_path):
    (file := tmp_path / "work.py").write_text(ROWS)
    child = start(tmp_path, "--steps", "19", "work.py:step")
    file.write_text(f"{ROWS}# mine\n")
    assert "work.py changed while" in child.communicate(timeout=600)[1]
    assert (child.returncode, file.read_text()) == (2, f"{ROWS}# mine\n")


def test_a_program_that_fails_gives_status_3_and_its_error(tmp_path):
    (tmp_path / "work.py").write_text("raise KeyError('lr')")
    done = fix(tmp_path, "work.py")
    assert done.returncode == 3
    assert "before any edit, the program ends with status 1: KeyError: 'lr'" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py"], "no such file: absent.py"),
        (["--test", "work.py", "work.py"], "--test would overwrite work.py"),
        (["--output", "work.py", "work.py:step"], "--output would overwrite"),
        (["--ignore", "(", "work.py"], "--ignore takes a regular expression"),
        (["work.py:step", "--apply"], "options go before it"),
    ],
)
def test_wrong_usage_is_refused_before_any_run(words, message, tmp_path):
    (tmp_path / "work.py").touch()
    done = fix(tmp_path, *words)
    assert (done.returncode, message in done.stderr, "several times" in done.stderr) == (2, True, False)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_an_endless_unseeded_job_that_prints_times_is_mended_within_its_steps(device, tmp_path):
    needs("torch")
    (tmp_path / "train.py").write_text(TRAINING.replace("DEVICE", device).replace("STEPS", "10**9"))
    status, outcome = fix_as_json(tmp_path, "--steps", 40, "train.py")
    assert (status, outcome["compared"]["weights"], len(outcome["edits"])) == (0, 40, 1), outcome
    assert outcome["edits"][0]["bytes_before"] - outcome["edits"][0]["bytes_after"] > 30 * MIB
