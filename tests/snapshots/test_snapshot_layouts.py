"""The ways in which snapshots have been laid out and saved."""

import gzip
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from recording import Recorder, report_on, save, stack
from support import MIB

from letgo._formats import snapshot
from letgo._pipeline.snapshots import analyze_snapshots

LEAK = pickle.loads(gzip.decompress((Path(__file__).parent / "data/leak.pickle.gz").read_bytes()))


def answer(report):
    return [(f.kind, f.culprits[0].line, f.bytes_held, f.bytes_per_call) for f in report.findings]


RIGHT = [("unknown_holder", 12, 80 * MIB, 4 * MIB)]


def edited(change):
    """A copy that shares nothing, as older versions wrote, with each event changed or dropped."""
    data = json.loads(json.dumps(LEAK))
    data["device_traces"] = [[event for event in map(change, data["device_traces"][0]) if event]]
    return data


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_pickle_protocol(tmp_path, protocol):
    (tmp_path / "file").write_bytes(pickle.dumps(LEAK, protocol))
    assert answer(analyze_snapshots([snapshot.load(tmp_path / "file")])) == RIGHT


def test_saved_with_torch_save(tmp_path):
    import torch

    torch.save(LEAK, tmp_path / "snapshot.pt")
    assert answer(analyze_snapshots([snapshot.load(tmp_path / "snapshot.pt")])) == RIGHT


def test_zipped_for_a_bug_report(tmp_path):
    with zipfile.ZipFile(tmp_path / "snapshot.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("snapshot.pickle", pickle.dumps(LEAK))
    assert answer(analyze_snapshots([snapshot.load(tmp_path / "snapshot.zip")])) == RIGHT


def test_from_a_pipe():
    command = [sys.executable, "-m", "letgo", "report", "/dev/stdin"]
    done = subprocess.run(command, input=gzip.compress(pickle.dumps(LEAK)), capture_output=True)
    assert (done.returncode, b"job/train.py:12" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    "change",
    [
        lambda event: {key: value for key, value in event.items() if key != "time_us"},
        lambda event: {**event, "from_the_future": {"a": [1.5]}},
        lambda event: None if event["action"] == "free_requested" else event,
        lambda event: None if event["action"] == "free_completed" else event,
        lambda event: {**event, "action": "from_the_future"} if event["action"] == "segment_alloc" else event,
        lambda event: event if event["action"] == "alloc" else {**event, "frames": None},
    ],
    ids=["no times", "unknown keys", "no free_requested", "no free_completed", "unknown action", "no stacks on frees"],
)
def test_variants_of_events(tmp_path, change):
    assert answer(report_on(tmp_path, edited(change))) == RIGHT


def test_frees_that_were_skipped_are_a_limit(tmp_path):
    report = report_on(tmp_path, edited(lambda event: None if event["action"].startswith("free") else event))
    assert answer(report) == RIGHT
    assert [limit.code for limit in report.limits] == ["history_gaps"]


def test_windows_paths(tmp_path):
    text = json.dumps(LEAK).replace("venv/site-packages/torch/", "C:\\\\env\\\\Lib\\\\site-packages\\\\torch\\\\")
    shares = report_on(tmp_path, json.loads(text)).exhibits.breakdowns[0].shares
    assert [share.label for share in shares if "torch" in share.label] == []


def test_the_layout_of_2023(tmp_path):
    used = {"addr": 4096, "real_size": 1000, "frames": stack("model.py:7:load")}
    stale = {"addr": 5120, "real_size": 3000, "frames": stack("model.py:9:scratch")}
    blocks = [
        {"size": 1024, "state": "active_allocated", "history": [used]},
        {"size": 3072, "state": "inactive", "history": [stale]},
        {"size": 2048, "state": "active_pending_free"},
    ]
    segments = [{"device": 1, "address": 4096, "total_size": 6144, "blocks": blocks}]
    for data in {"segments": segments, "device_traces": [[], [{"action": "snapshot", "size": 1024}]]}, segments:
        report = report_on(tmp_path, data)
        account = report.account["cuda:1"]
        assert (account.allocated, account.reserved, sum(account.lines.values())) == (1024, 6144, 3072)
        assert [(s.label, s.size) for s in report.exhibits.breakdowns[0].shares] == [("model.py:7 load", 1024)]
        assert (report.verdict, report.limits[0].code) == ("inconclusive", "no_history")


def test_several_devices(tmp_path):
    other = Recorder(device=1)
    other.alloc(MIB, stack("job.py:1:<module>"))
    second = other.snapshot()
    traces = [LEAK["device_traces"][0], second["device_traces"][1]]
    report = report_on(tmp_path, {"segments": LEAK["segments"] + second["segments"], "device_traces": traces})
    assert (answer(report), list(report.account), report.limits) == (RIGHT, ["cuda:0", "cuda:1"], ())


def test_a_process_that_used_no_gpu(tmp_path):
    report = report_on(tmp_path, {"segments": [], "device_traces": []})
    assert (report.verdict, report.limits[0].code) == ("inconclusive", "empty_snapshot")


def test_exhibits_are_bounded(tmp_path):
    recorder = Recorder()
    for index in range(6000):
        recorder.alloc(512 * (1 + index % 7), stack(f"job.py:{index % 300}:work"))
    spike = recorder.alloc(1 << 40, stack("job.py:999:spike"))
    recorder.free(spike)
    exhibits = analyze_snapshots([snapshot.load(save(recorder.snapshot(), tmp_path / "file"))]).exhibits
    (timeline,) = exhibits.timelines
    assert len(timeline.positions) <= 2000 and len(timeline.series) <= 12
    assert len(exhibits.segments) <= 4096 and len(exhibits.breakdowns[0].shares) <= 21
    assert max(max(series.values) for series in timeline.series) == 1 << 40
