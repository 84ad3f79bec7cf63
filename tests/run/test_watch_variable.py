"""LETGO_WATCH, for a command that cannot be changed."""

import json
import os
import signal
import subprocess
import sys

import pytest
from jobs import ENV, Job
from support import run_letgo, run_python

WATCH = ENV | {"LETGO_WATCH": "1"}
PROGRAM = """
import sys, letgo, numpy
kept = []
for step in range(40):
    kept.append(numpy.ones(1 << 17))  # <- culprit
    if "healthy" in sys.argv:
        kept.clear()
    letgo.step()
print("done", flush=True)
if "wait" in sys.argv:
    sys.stdin.read()
sys.exit(7 if "fail" in sys.argv else 0)
"""


def run(folder, *words, env=None):
    return run_python(*words, cwd=folder, env=WATCH | (env or {}))


def test_a_leak_is_reported_at_exit_and_later_from_the_folder(tmp_path):
    job = Job(tmp_path, PROGRAM)
    done = run(tmp_path, "job.py")
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert "FAIL" in done.stderr and f"job.py:{job.culprit} " in done.stderr
    later = run_letgo("report", "--format", "json", "letgo-captures", cwd=tmp_path, env=WATCH)
    assert later.stderr == ""
    assert job.blames_the_line(json.loads(later.stdout)["findings"][0])


@pytest.mark.parametrize(("words", "status", "verdict"), [((), 0, "PASS"), (("fail",), 7, "INCONCLUSIVE")])
def test_only_a_program_that_ends_well_passes(tmp_path, words, status, verdict):
    Job(tmp_path, PROGRAM)
    done = run(tmp_path, "job.py", "healthy", *words)
    assert done.returncode == status
    assert verdict in done.stderr


def test_a_launchers_children_are_one_job(tmp_path):
    Job(tmp_path, PROGRAM)
    launcher = "import subprocess, sys\nfor word in 'a', 'healthy': subprocess.run([sys.executable, 'job.py', word])"
    done = run(tmp_path, "-c", launcher, env={"LETGO_FOLDER": "chosen"})
    assert done.stderr.count("FAIL") == 1 and "PASS" not in done.stderr
    assert len({path.name.partition("-")[0] for path in (tmp_path / "chosen").iterdir()}) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_server_that_is_stopped_gets_its_report_and_dies_of_the_signal(tmp_path, number):
    Job(tmp_path, "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + PROGRAM)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "job.py", "wait"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | WATCH, text=True, **pipes) as process:
        assert process.stdout.readline() == "done\n"
        process.send_signal(number)
        assert process.wait(60) == -number
        assert "FAIL" in process.stderr.read()


@pytest.mark.parametrize("value", ["", "0", "1"])
def test_a_short_command_sees_no_letgo_and_leaves_nothing(tmp_path, value):
    code = "import sys; print([name for name in sys.modules if name.startswith('letgo')], 'json' in sys.modules)"
    done = run(tmp_path, "-c", code, env={"LETGO_WATCH": value})
    assert (done.stdout, done.stderr) == ("[] False\n", "")
    assert not list(tmp_path.iterdir())


def test_run_under_the_variable_watches_once(tmp_path):
    job = Job(tmp_path, PROGRAM)
    outcome = job.run(env=WATCH)
    assert len(outcome.errors) == 1
    assert not (tmp_path / "letgo-captures").exists()
