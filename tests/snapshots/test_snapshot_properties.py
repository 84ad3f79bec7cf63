"""Any history gets a consistent report, and any damage a refusal."""

import gzip
import json
import pickle
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from recording import Recorder, report_on, stack

from letgo._formats import snapshot
from letgo._model.errors import InputError
from letgo._pipeline.snapshots import analyze_snapshots
from letgo._render.json import report_to_dict
from letgo._render.text import render_text

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
SAMPLE = gzip.decompress((Path(__file__).parent / "data/graphs.pickle.gz").read_bytes())
STACKS = [
    [],
    stack("job.py:1:<module>"),
    stack("job.py:2:helper", "job.py:8:<module>"),
    stack("job.py:2:helper", "job.py:9:<module>"),
    stack("model.py:3:forward", "job.py:10:<module>"),
    stack("torch/autograd/__init__.py:4:backward", "job.py:11:<module>"),
    stack("torch/optim/optimizer.py:5:wrapper", "job.py:12:<module>"),
    stack("hook.py:6:backward"),
]
moves = st.tuples(
    st.sampled_from(["alloc", "alloc", "temporary", "free", "free", "burst", "oom", "annotate"]),
    st.sampled_from([0, 4, 1 << 20, 3 << 20]),
    st.sampled_from(STACKS),
    st.integers(1, 5),
)
phases = st.lists(st.tuples(st.lists(moves, max_size=6), st.integers(1, 20)), max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.binary(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)


def play(recorder, body, repeats):
    for step in range(repeats):
        for action, size, frames, period in body:
            live = list(recorder.blocks)
            if action in ("alloc", "temporary"):
                address = recorder.alloc((size or step * 4096) + 1, frames)
                if action == "temporary":
                    recorder.free(address, frames)
            elif action == "free" and live:
                recorder.free(live[-min(period, len(live))], frames)
            elif action == "burst" and step % (period + 2) == period:
                for address in live[-3 * period :]:
                    recorder.free(address, frames)
            elif action == "oom":
                recorder.oom(size, period << 20, frames)
            elif action == "annotate":
                recorder.annotate("Optimizer.step#SGD.step")


@pytest.mark.slow
@settings(seeded, max_examples=120)
@given(phases, st.none() | st.integers(1, 200), st.booleans())
def test_any_history(tmp_path, phases, max_entries, compared):
    recorder, taken = Recorder(max_entries), []
    recorder.alloc(512)
    for body, repeats in [([], 0), *phases]:
        play(recorder, body, repeats)
        taken.append(recorder.snapshot())
    report = report_on(tmp_path, *taken[0 if compared else -1 :])
    allocated = sum(rounded for _, rounded, _ in recorder.blocks.values())
    assert sum(account.allocated for account in report.account.values()) == allocated
    assert sum(sum(account.lines.values()) for account in report.account.values()) == allocated
    for timeline in report.exhibits.timelines:
        assert sum(series.values[-1] for series in timeline.series) == allocated
        assert all(value >= 0 for series in timeline.series for value in series.values)
    assert len({finding.fingerprint for finding in report.findings}) == len(report.findings)
    assert render_text(report)


def answers_or_refuses(path, content):
    path.write_bytes(content)
    try:
        report = analyze_snapshots([snapshot.load(path)])
    except InputError as error:
        return "\n" not in str(error)
    return bool(render_text(report) and json.dumps(report_to_dict(report), allow_nan=False))


@settings(seeded, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, len(SAMPLE) - 1), st.binary(max_size=3)), min_size=1, max_size=3))
def test_any_damage_to_the_bytes(tmp_path, edits):
    content = bytearray(SAMPLE)
    for position, replacement in edits:
        content[position : position + 1] = replacement
    assert answers_or_refuses(tmp_path / "snapshot.pickle", content)


@pytest.mark.slow
@settings(seeded, max_examples=80)
@given(st.lists(st.integers(0, 1000), min_size=1, max_size=7), values)
def test_any_value_in_any_place(tmp_path, route, value):
    child = root = pickle.loads(SAMPLE)
    for choice in route:
        if isinstance(child, dict | list) and child:
            parent, key = child, list(child)[choice % len(child)] if isinstance(child, dict) else choice % len(child)
            child = parent[key]
    parent[key] = value
    assert answers_or_refuses(tmp_path / "snapshot.pickle", pickle.dumps(root))
