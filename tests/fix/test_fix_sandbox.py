"""In each kind of sandbox, a command sees the edits, and what it writes does not reach the user's files."""

import os
import sys
from pathlib import Path

import pytest

from letgo._fix.sandbox.keeper import UNFENCED, Sandbox
from letgo._fix.sandbox.mirror import Mirror
from letgo._fix.sandbox.mounts import View
from letgo._fix.sandbox.plan import NoSandbox

PROGRAM = """
import contextlib, os, pathlib, sys, helper, library
print(helper.VALUE, library.VALUE, open("best.pt").read())
pathlib.Path("best.pt").write_text("new")
os.remove("log.txt")
with contextlib.suppress(OSError):
    pathlib.Path(sys.argv[1]).write_text("new")
"""


@pytest.fixture(params=[View, Mirror])
def run(request, tmp_path, monkeypatch):
    for name in "project", "scratch", "site":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    sandbox = Sandbox(tmp_path / "scratch", tmp_path / "project", False, [request.param])

    def run(*words, files=None):
        env = {**os.environ, "PYTHONPATH": str(tmp_path / "site"), "PYTHONDONTWRITEBYTECODE": "1"}
        try:
            return sandbox.run([sys.executable, *map(str, words)], env, files or {}, lambda: None)
        except NoSandbox as refusal:
            pytest.skip(str(refusal))

    return run


def test_edits_are_seen_and_writes_are_lost(run, tmp_path):
    files = {"project/main.py": PROGRAM, "project/best.pt": "old", "project/log.txt": "old", "elsewhere.pt": "old"}
    files |= dict.fromkeys(["project/helper.py", "site/library.py"], "VALUE = 1")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    edits = {tmp_path / "project/helper.py": b"VALUE = 2", tmp_path / "site/library.py": b"VALUE = 3"}
    ran = run("main.py", tmp_path / "elsewhere.pt", files=edits)
    assert (ran.status, ran.stdout) == (0, "2 3 old\n"), ran.stderr
    assert ran.written[str(tmp_path / "project/best.pt")] == "new"
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_a_daemon_ends_with_the_run(run):
    start = "import subprocess; print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
    assert not Path("/proc", run("-c", start).stdout.strip()).exists()


def test_with_no_fence_a_file_too_large_to_copy_is_not_written(tmp_path, monkeypatch):
    for name in "project", "scratch":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr("letgo._fix.sandbox.mirror._MAX_COPIED_BYTES", 2)
    Path("best.pt").write_text("old")
    sandbox = Sandbox(tmp_path / "scratch", tmp_path / "project", False, [UNFENCED])
    with pytest.raises(NoSandbox, match=r"best\.pt"):
        sandbox.run([sys.executable, "-c", "open('best.pt', 'w')"], os.environ, {}, lambda: None)
    assert Path("best.pt").read_text() == "old"
