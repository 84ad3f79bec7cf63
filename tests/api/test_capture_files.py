import gzip
import json
import os

import pytest
import torch
from support import MIB, errors_of, run_letgo

import letgo

KEPT = []


@pytest.fixture(scope="module")
def captures():
    taken = []
    for _ in range(4):
        KEPT.append(torch.empty(64 * MIB, dtype=torch.uint8))
        taken.append(letgo.capture())
    KEPT.clear()
    return taken


@pytest.fixture
def saved(captures, tmp_path):
    letgo.save(captures[0], tmp_path / "one.letgo")
    return tmp_path / "one.letgo"


def test_a_capture_comes_back_whole(captures, saved):
    assert letgo.load(saved) == captures[0]
    header, _, body = saved.read_bytes().partition(b"\n")
    assert header == b"letgo capture 1"
    assert json.loads(gzip.decompress(body))["process"]["pid"] == os.getpid()


def test_one_capture_lists_its_largest_holders_as_notes(captures):
    largest = next(finding for finding in letgo.analyze(captures[-1]).findings if finding.kind == "retained")
    assert (largest.severity, largest.bytes_held) == ("note", 256 * MIB)
    assert "KEPT" in largest.summary


def test_several_captures_show_growth_in_any_order(captures):
    finding = errors_of(letgo.analyze(*reversed(captures)))[0]
    assert finding.kind == "growth"
    assert finding.culprits[0].source.startswith("KEPT.append(")
    assert finding.culprits[0].evidence == "inferred"


def test_report_gives_the_same_answer_from_a_folder(captures, tmp_path):
    for number, capture in enumerate(captures):
        letgo.save(capture, tmp_path / f"{number}.letgo")
    done = run_letgo("report", tmp_path, "--format", "json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["findings"][0] == letgo.analyze(*captures).to_dict()["findings"][0]


def test_a_failed_save_leaves_the_old_file(captures, saved, monkeypatch):
    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", lambda _: os.write(-1, b""))
    with pytest.raises(OSError):
        letgo.save(captures[1], saved)
    assert (saved.read_bytes(), os.listdir(saved.parent)) == (before, [saved.name])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: b"", "empty"),
        (lambda data: data.replace(b"capture 1", b"capture 2", 1), "newer letgo"),
        (lambda data: data[:60] + bytes(20) + data[80:], "damaged"),
        (lambda data: b"letgo capture 1\n" + gzip.compress(b'{"graph": {"labels": 3}}'), "damaged"),
        (lambda data: b"\x89PNG\r\n" + data, "not a"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_cause(saved, spoil, cause):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(ValueError, match=cause):
        letgo.load(saved)
    done = run_letgo("report", saved)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
