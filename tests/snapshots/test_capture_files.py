"""Saved captures of a real job: their difference, and what damage to them does."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import MIB

import letgo
from letgo._cli.main import main
from letgo._formats import capture_file
from letgo._model.errors import InputError

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 50) | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    subprocess.run([sys.executable, Path(__file__).with_name("captured_job.py"), folder], check=True)
    return sorted(folder.iterdir())


def changes(report):
    return {one.title.split()[0]: {s.label: s.size for s in one.shares} for one in report.exhibits.breakdowns}


def test_two_captures_give_their_difference_in_either_order(files):
    first, last = letgo.load(files[0]), letgo.load(files[-1])
    wanted = {"Growth": {"garbage": 24 * MIB, "history": 12 * MIB, "total": 12 * MIB}}
    assert changes(letgo.analyze(first, last)) == changes(letgo.analyze(last, first)) == wanted


def test_the_command_shows_the_difference(files, capsys):
    assert main(["report", str(files[0]), str(files[-1])]) == 1
    assert "12.0 MiB  history\n" in capsys.readouterr().out


def test_what_was_freed_is_shown_too():
    kept = [bytearray(8 * MIB)]
    before = letgo.capture()
    kept.clear()
    assert changes(letgo.analyze(before, letgo.capture()))["Freed"]["kept"] == pytest.approx(8 * MIB, 0.01)


def test_the_timeline_is_stacked_by_holder(files):
    report = letgo.analyze(*map(letgo.load, files))
    (timeline,) = report.exhibits.timelines
    bands = {series.label: series.values for series in timeline.series}
    assert bands["history"] == tuple(steps * MIB for steps in (3, 6, 9, 12, 15))
    assert sum(band[-1] for band in bands.values()) == report.account["cpu"].allocated


def answers_or_refuses(content, folder, capsys):
    (folder / "damaged.letgo").write_bytes(content)
    status = main(["report", str(folder / "damaged.letgo"), "--format", "json"])
    out, err = capsys.readouterr()
    return err.count("\n") == 1 if status == 2 else status in (0, 1, 3) and "verdict" in json.loads(out)


def parts(file):
    header, _, packed = file.read_bytes().partition(b"\n")
    return header + b"\n", gzip.decompress(packed)


@settings(seeded, max_examples=40)
@given(st.integers(0, 10**6), st.binary(max_size=3), st.booleans())
def test_any_damage_to_the_bytes(files, tmp_path, capsys, position, replacement, unpacked):
    header, text = parts(files[1])
    content = bytearray(text if unpacked else files[1].read_bytes())
    position %= len(content)
    content[position : position + 1] = replacement
    assert answers_or_refuses(header + gzip.compress(content, 1) if unpacked else content, tmp_path, capsys)


@settings(seeded, max_examples=60)
@given(st.booleans(), st.lists(st.integers(0, 10**5), min_size=1, max_size=4), values)
def test_any_value_in_any_place(files, tmp_path, capsys, in_graph, route, value):
    header, text = parts(files[1])
    root = json.loads(text)
    child = root["graph"] if in_graph else root
    for choice in route:
        if isinstance(child, dict | list) and child:
            parent, key = child, list(child)[choice % len(child)] if isinstance(child, dict) else choice % len(child)
            child = parent[key]
    parent[key] = value
    assert answers_or_refuses(header + gzip.compress(json.dumps(root).encode(), 1), tmp_path, capsys)


@settings(seeded, max_examples=30)
@given(st.integers(1, 40) | st.integers(-9, -1) | st.integers(41, 3000))
def test_a_cut_off_file_is_called_that(files, tmp_path, length):
    content = files[0].read_bytes()
    (tmp_path / "cut.letgo").write_bytes(content[: min(length, len(content) - 1)])
    with pytest.raises(InputError, match="cut off"):
        letgo.load(tmp_path / "cut.letgo")


def test_buffers_of_no_size_hold_nothing(files, tmp_path):
    header, text = parts(files[0])
    data = json.loads(text)
    data["graph"]["nodes"]["size"] = [0] * len(data["graph"]["nodes"]["size"])
    (tmp_path / "empty.letgo").write_bytes(header + gzip.compress(json.dumps(data).encode()))
    assert letgo.analyze(letgo.load(tmp_path / "empty.letgo")).findings == ()


def test_a_gzip_bomb_is_refused(files, tmp_path, monkeypatch):
    monkeypatch.setattr(capture_file, "MAX_BYTES", 20 * MIB)
    (tmp_path / "bomb.letgo").write_bytes(parts(files[0])[0] + gzip.compress(bytes(64 * MIB), 1))
    with pytest.raises(InputError, match="unpacks to more than"):
        letgo.load(tmp_path / "bomb.letgo")
