"""Several snapshots of one process."""

import copy

import pytest
from recording import Recorder, report_on, save, stack
from support import MIB

from letgo._formats import snapshot
from letgo._observe.snapshot.processes import by_process

KEEP = stack("job.py:12:log", "job.py:30:<module>")
LAYER = stack("model.py:5:forward", "lib/site-packages/torch/nn/modules/module.py:9:_call_impl", "job.py:29:<module>")
STATE = stack("lib/site-packages/torch/optim/optimizer.py:9:wrapper", "job.py:31:<module>")


def snapshots(frames, counts, traces=False, recorder=None):
    recorder = recorder or Recorder()
    recorder.alloc(64 * MIB, stack("job.py:2:<module>"))
    for count in counts:
        for _ in range(count):
            recorder.free(recorder.alloc(2 * MIB, stack("job.py:28:<module>")))
            recorder.alloc(MIB, frames)
        yield recorder.snapshot(traces)


def test_a_line_that_holds_more(tmp_path):
    report = report_on(tmp_path, *snapshots(KEEP, [5, 10]))
    (finding,) = report.findings
    assert (finding.kind, finding.culprits[0].line, finding.bytes_held) == ("unknown_holder", 12, 15 * MIB)
    assert [(share.label, share.size) for share in report.exhibits.breakdowns[0].shares] == [
        ("job.py:12 log", 10 * MIB)
    ]


def test_no_change_passes_even_without_a_history(tmp_path):
    report = report_on(tmp_path, *snapshots(KEEP, [5, 0]))
    assert (report.verdict, report.findings) == ("pass", ())


def test_optimizer_state_is_no_growth(tmp_path):
    assert report_on(tmp_path, *snapshots(STATE, [0, 20])).verdict == "pass"


@pytest.mark.parametrize(("counts", "verdict"), [([3, 9], "inconclusive"), ([3, 9, 9], "fail")])
def test_activations_need_a_third_snapshot(tmp_path, counts, verdict):
    assert report_on(tmp_path, *snapshots(LAYER, counts)).verdict == verdict


@pytest.mark.parametrize("max_entries", [None, 40])
def test_a_leak_that_the_history_shows_is_reported_once(tmp_path, max_entries):
    (finding,) = report_on(tmp_path, *snapshots(KEEP, [10, 10], True, Recorder(max_entries))).findings
    assert (finding.bytes_per_call, finding.bytes_held) == (MIB, 20 * MIB)


def test_processes_are_told_apart_and_put_in_order(tmp_path):
    (early, late), (other,) = snapshots(KEEP, [5, 10], True), snapshots(KEEP, [7], True)
    loaded = [snapshot.load(save(data, tmp_path / "file")) for data in (late, other, early)]
    assert by_process(loaded) == [[2, 0], [1]]


def test_a_later_run_with_the_same_addresses_is_another_process(tmp_path):
    (first,) = snapshots(KEEP, [5], True)
    rerun = copy.deepcopy(first)
    for event in rerun["device_traces"][0]:
        event["time_us"] += 3_600_000_000
    assert by_process([snapshot.load(save(data, tmp_path / "file")) for data in (first, rerun)]) == [[0], [1]]


def test_a_history_that_has_wrapped_since_is_the_same_process(tmp_path):
    taken = snapshots(KEEP, [5, 50], True, Recorder(40))
    assert by_process([snapshot.load(save(data, tmp_path / "file")) for data in taken]) == [[0, 1]]
