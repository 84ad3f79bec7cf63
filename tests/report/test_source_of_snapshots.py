"""The lines that a report on a snapshot quotes from the user's files."""

import os

import pytest
from recording import Recorder, save, stack
from support import MIB

from letgo._cli.main import main

PROGRAM = """\
import torch

def log(x):
    kept.append(x.clone())

for batch in batches:
    log(batch * 2)
"""
BEFORE_THE_RUN, AFTER_THE_RUN = 1_600_000_000, 1_800_000_000


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    def run(*options, text=PROGRAM, saved=BEFORE_THE_RUN, name="project/job.py"):
        file, recorder = tmp_path / name, Recorder()
        for _ in range(8):
            recorder.free(recorder.alloc(2 * MIB, stack(f"{file}:7:<module>")))
            recorder.alloc(MIB, stack(f"{file}:4:log", f"{file}:7:<module>"))
        save(recorder.snapshot(), tmp_path / "project/snapshot.pickle")
        file.write_bytes(text.encode())
        os.utime(file, (saved, saved))
        monkeypatch.chdir(tmp_path / "project")
        assert main(["report", "snapshot.pickle", *options]) == 1
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("text", [PROGRAM, "\ufeff" + PROGRAM.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_the_line_and_its_caller_are_quoted(report, text):
    assert report(text=text).splitlines()[2:4] == [
        "  job.py:4   kept.append(x.clone())   (allocated here)",
        "  job.py:7   log(batch * 2)   (called from here)",
    ]


def test_the_page_has_the_source_around_the_line(report):
    assert "batches" in report("--format", "html")


@pytest.mark.parametrize(
    "case",
    [
        {"saved": AFTER_THE_RUN},
        {"name": "elsewhere.py"},
        {"text": PROGRAM.replace("import torch", "import settings")},
        {"text": PROGRAM.replace("def log", "def other")},
        {"text": PROGRAM + "def ("},
    ],
    ids=["edited since", "outside the folder", "no torch code", "another function", "no Python"],
)
def test_a_file_that_may_not_be_the_one_that_ran_is_not_quoted(report, case):
    assert "job.py:4   in log" in (text := report(**case)).replace("elsewhere", "job")
    assert "kept.append" not in text
