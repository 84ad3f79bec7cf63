"""A file that a release stored opens in every later one. Never rewrite those in format1/."""

import json
from pathlib import Path

from support import run_letgo

import letgo

STORED = Path(__file__).with_name("format1")
WORDING = {"summary", "details", "fix", "message", "holder", "edge"}


def assert_keeps(now, then):
    """Fields may be added, and text for people may change."""
    if isinstance(then, dict):
        for field, value in then.items():
            assert type(now[field]) is type(value), field
            if field not in WORDING:
                assert_keeps(now[field], value)
    elif isinstance(then, list):
        for new, old in zip(now, then, strict=True):
            assert_keeps(new, old)
    else:
        assert now == then


def test_a_capture_of_format_1_still_gives_its_report():
    stored = json.loads((STORED / "report.json").read_text())
    assert {finding["kind"] for finding in stored["findings"]} == {"cycle", "retained"}
    assert_keeps(letgo.analyze(letgo.load(STORED / "capture.letgo")).to_dict(), stored)
    done = run_letgo("report", STORED / "capture.letgo", "--format", "json")
    assert done.returncode == 1
    assert_keeps(json.loads(done.stdout), stored)


def test_a_capture_of_format_1_is_whole_when_saved_again(tmp_path):
    capture = letgo.load(STORED / "capture.letgo")
    letgo.save(capture, tmp_path / "again.letgo")
    assert letgo.load(tmp_path / "again.letgo") == capture


def test_a_folder_that_run_wrote_in_format_1_still_gives_its_report():
    stored = json.loads((STORED / "run.json").read_text())
    assert stored["findings"][0]["bytes_per_call"] == 1 << 20
    assert_keeps(json.loads(run_letgo("report", STORED / "run", "--format", "json").stdout), stored)
