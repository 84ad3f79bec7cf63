"""What a report quotes, and where it goes."""

import json
import subprocess
import sys

import pytest
from support import run_python

LEAKS = "KEPT = []\n\ndef step():\n    KEPT.append(bytearray(1 << 20))\n"
CHECK_EDIT_CHECK = """
import importlib, pathlib, letgo, work

for _ in range(2):
    print(letgo.check(work.step, calls=12).findings[0].culprits[0].source)
    file = pathlib.Path(work.__file__)
    file.write_text("import os\\n" + file.read_text())
    importlib.reload(work)
"""


def test_a_file_that_was_edited_and_reloaded_is_quoted_as_it_is_now(tmp_path):
    (tmp_path / "work.py").write_text(LEAKS)
    done = run_python("-c", CHECK_EDIT_CHECK, cwd=tmp_path)
    assert done.stdout.splitlines() == ["KEPT.append(bytearray(1 << 20))"] * 2, done.stderr


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/stderr", "/dev/fd/1"])
def test_output_to_a_stream_keeps_the_log_behind_it(tmp_path, name):
    (tmp_path / "work.py").write_text(LEAKS)
    with open(tmp_path / "log", "wb", buffering=0) as log:
        log.write(b"before\n")
        command = [sys.executable, "-m", "letgo", "lint", "work.py", "--output", name]
        subprocess.run(command, stdout=log, stderr=log, cwd=tmp_path, check=True)
        log.write(b"after\n")
    assert (tmp_path / "log").read_text() == "before\nno leak patterns in 1 file\nafter\n"


ATTACHES = """
import sys, types

def attach(error):
    message = str(error)
    error.with_traceback(types.TracebackType(None, sys._getframe(), 0, 1))
    return message

def step():
    batch = bytearray(1 << 20)
    attach(KeyError())
"""


def test_an_argument_joins_a_loop_at_the_line_that_gives_it_a_traceback(tmp_path):
    (tmp_path / "work.py").write_text(ATTACHES)
    done = run_python("-m", "letgo", "check", "work.py:step", "--calls", 12, "--format", "json", cwd=tmp_path)
    assert json.loads(done.stdout)["findings"][0]["culprits"][0]["line"] == 6
