"""These programs keep bytearrays, so that no process has to import torch."""

import json
import os
import pty
import subprocess
import sys

import pytest
from support import MIB, run_letgo, run_python

JOB = """
KEPT = []
def leaky():
    print("working")
    KEPT.append(bytearray(1 << 20))
def fixed():
    bytearray(1 << 20)
def needs(batch): ...
def raises():
    raise KeyError("mine")
def exits():
    raise SystemExit(0)
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    (tmp_path / "job.py").write_text(JOB)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_status_is_the_verdict(job):
    arguments = ["job.py:leaky"], ["job:fixed"], ["job.py:leaky", "--calls", 2]
    assert [run_letgo("check", *words).returncode for words in arguments] == [1, 0, 3]
    for excuse in ["--control", "leaky"], ["--max-bytes-per-call", "2MiB"]:
        assert run_letgo("check", "job.py:leaky", "--calls", 19, *excuse).returncode == 0


@pytest.mark.parametrize("words", ["job.py:fixed", "job:fixed", "other:fixed", "gc:isenabled --control job.py:fixed"])
def test_the_programs_source_is_not_overwritten(job, words):
    (job / "other.py").write_text("from job import fixed")
    done = run_letgo("check", *words.split(), "--output", "job.py")
    assert done.returncode == 2 and "would overwrite" in done.stderr
    assert (job / "job.py").read_text() == JOB


def test_json_is_alone_on_stdout(job):
    done = run_letgo("check", "job.py:leaky", "--format", "json")
    (finding,) = json.loads(done.stdout)["findings"]
    assert finding["bytes_per_call"] == MIB
    assert finding["culprits"] == [
        {"file": str(job / "job.py"), "line": 5, "function": "leaky", "evidence": "observed"}
    ]
    assert "working" in done.stderr


def test_text_is_plain_in_a_pipe_and_coloured_on_a_terminal(job):
    piped = run_letgo("check", "job.py:leaky", "--calls", 4).stdout
    assert "job.py:5   KEPT.append(bytearray(1 << 20))" in piped
    assert "\x1b" not in piped
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    subprocess.run([sys.executable, "-m", "letgo", "check", "job.py:leaky", "--calls", "4"], stdout=theirs, env=env)
    assert b"\x1b[1;31mLEAK" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


def test_a_file_in_a_package_keeps_its_relative_imports(job):
    (job / "kernels").mkdir()
    (job / "kernels" / "__init__.py").write_text(JOB)
    (job / "kernels" / "bench.py").write_text("from . import leaky")
    assert run_letgo("check", "kernels/bench.py:leaky", "--calls", 4).returncode == 1


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("absent.py:leaky", "no such file: absent.py"),
        ("absent:leaky", "no such file or module: absent"),
        ("job.py", "expected FILE:FUNCTION"),
        ("job.py:absent", "job.py has no function absent"),
        ("job.py:KEPT", "is a list, not a function"),
        ("job.py:needs", "needs arguments (batch)"),
    ],
)
def test_a_bad_target_gets_one_line(job, target, cause):
    done = run_letgo("check", target)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize(("name", "error"), [("raises", "KeyError"), ("exits", "SystemExit")])
def test_the_users_exception_keeps_its_traceback(job, name, error):
    done = run_letgo("check", f"job.py:{name}")
    assert done.returncode == 2
    assert done.stderr.count("  File ") == 1
    assert f"in {name}" in done.stderr
    assert done.stderr.endswith(f"letgo: job.py:{name} raised {error}\n")


def test_a_file_that_does_not_import_shows_why(job):
    (job / "broken.py").write_text("import absent_library\n")
    done = run_letgo("check", "broken.py:step")
    assert done.returncode == 2
    assert "No module named 'absent_library'" in done.stderr


@pytest.mark.parametrize("by", ["file", "fingerprint"])
def test_a_suppressed_finding_is_still_counted_as_a_note(job, by):
    def finding():
        done = run_letgo("check", "job.py:leaky", "--calls", 4, "--format", "json")
        return done.returncode, json.loads(done.stdout)["findings"][0]

    status, before = finding()
    entry = "job.py" if by == "file" else before["fingerprint"]
    (job / "pyproject.toml").write_text(f'[tool.letgo]\nsuppress = ["{entry}"]\n')
    later_status, after = finding()
    assert (status, later_status, after["severity"], after["bytes_held"]) == (1, 0, "note", before["bytes_held"])


@pytest.mark.parametrize("core", ["ctrace", "pytrace", "sysmon"][: 2 + (sys.version_info >= (3, 12))])
def test_the_line_is_observed_under_coverage_which_misses_nothing(job, core):
    pytest.importorskip("coverage")
    # The last branch runs only in the call that letgo traces.
    (job / "late.py").write_text(
        "KEPT = []\ndef step():\n    KEPT.append(bytearray(1 << 20))\n    if len(KEPT) > 4:\n        print('late')\n"
    )
    words = "-m", "letgo", "check", "late.py:step", "--calls", 4, "--format", "json"
    done = run_python("-m", "coverage", "run", "--include=late.py", *words, env={"COVERAGE_CORE": core})
    assert json.loads(done.stdout)["findings"][0]["culprits"][0]["evidence"] == "observed"
    assert "100%" in run_python("-m", "coverage", "report").stdout


def test_letgo_imports_no_framework():
    code = "import letgo, sys; letgo.analyze(letgo.capture()); print({'torch', 'numpy', 'jax'} & set(sys.modules))"
    assert run_python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize(
    "meddling",
    [
        "sys.stdout = io.StringIO()",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
        "atexit.register(print, 'goodbye')",
        "ctypes.CDLL(None).printf(b'buffered until exit')",
    ],
)
def test_json_is_alone_on_stdout_whatever_the_program_does_with_it(job, meddling):
    (job / "job.py").write_text(f"import atexit, ctypes, io, sys\n{meddling}\n{JOB}")
    done = run_letgo("check", "job.py:leaky", "--calls", 4, "--format", "json", env={"PYTHONUNBUFFERED": ""})
    assert json.loads(done.stdout)["verdict"] == "fail"


def test_the_report_follows_what_the_function_printed(job):
    done = run_letgo("check", "job.py:leaky", "--calls", 4, env={"PYTHONUNBUFFERED": ""})
    assert done.stdout.rindex("working") < done.stdout.index("LEAK")


def test_a_program_that_changes_folder_keeps_its_control_and_suppressions(job):
    (job / "job.py").write_text(f"import os; os.chdir('/'){JOB}")
    (job / "pyproject.toml").write_text('[tool.letgo]\nsuppress = ["job.py"]\n')
    done = run_letgo("check", "job.py:leaky", "--control", "fixed", "--calls", 4)
    assert (done.returncode, done.stderr) == (0, "")
    assert "(suppressed)" in done.stdout


def test_a_cancellation_is_not_taken_for_a_verdict(job):
    (job / "job.py").write_text("import asyncio\nasync def step():\n    raise asyncio.CancelledError\n")
    done = run_letgo("check", "job.py:step")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, "letgo: job.py:step raised CancelledError")


def test_a_scope_names_the_line_that_fills_another_modules_global(job):
    code = "import job, letgo\nwith letgo.scope() as block:\n    job.KEPT.append(bytearray(1 << 20))\n"
    (job / "job.py").write_text("KEPT = []")
    done = run_python("-c", f"{code}print(*block.report.findings[0].culprits[0:1])")
    assert "file='<string>', line=3," in done.stdout


def test_a_broken_pyproject_stops_a_check_only_if_it_is_about_letgo(job):
    (job / "pyproject.toml").write_text("[tool.other\n")
    assert run_letgo("check", "job.py:fixed", "--calls", 4).returncode == 0
    (job / "pyproject.toml").write_text("[tool.letgo\n")
    assert "not valid TOML" in run_letgo("check", "job.py:fixed", "--calls", 4).stderr
