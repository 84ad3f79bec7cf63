"""Snapshots from a real GPU. The right answers follow from the scripts in data/programs."""

import functools
import json
from pathlib import Path

import pytest
from support import MIB, run_letgo, run_python

from letgo._formats import snapshot
from letgo._pipeline.snapshots import analyze_snapshots

DATA = Path(__file__).parent / "data"


@functools.cache
def report(name):
    return analyze_snapshots([snapshot.load(DATA / f"{name}.pickle.gz")])


def place(finding):
    return f"{finding.culprits[0].file}:{finding.culprits[0].line}"


@pytest.mark.parametrize(
    ("name", "allocated", "reserved", "findings"),
    [
        ("healthy", 168_869_888, 262_144_000, []),
        ("leak", 252_755_968, 346_030_080, [("unknown_holder", "job/train.py:12", 80 * MIB)]),
        ("expandable", 252_755_968, 337_641_472, [("unknown_holder", "job/train.py:12", 80 * MIB)]),
        ("truncated", 588_300_288, 681_574_400, [("unknown_holder", "job/train.py:12", 400 * MIB)]),
        ("cppstacks", 202_424_320, 295_698_432, [("unknown_holder", "job/train.py:12", 32 * MIB)]),
        ("sawtooth", 168_869_888, 295_698_432, [("late_free", "job/train.py:17", 40 * MIB)]),
    ],
)
def test_training(name, allocated, reserved, findings):
    account = report(name).account["cuda:0"]
    assert (account.allocated, account.reserved, sum(account.lines.values())) == (allocated, reserved, allocated)
    assert [(f.kind, place(f), f.bytes_held) for f in report(name).findings] == findings
    assert all(finding.bytes_per_call == 4 * MIB for finding in report(name).findings)
    assert [limit.code for limit in report(name).limits] == ["history_wrapped"] * (name == "truncated")


def test_one_leak_has_one_fingerprint():
    names = "leak", "expandable", "truncated", "cppstacks", "oom"
    assert len({report(name).findings[-1].fingerprint for name in names}) == 1


def test_a_request_that_no_fix_would_fit():
    oom, leak = report("oom").findings
    assert (oom.cause, place(oom), leak.bytes_held) == ("too_large", "job/train.py:48", 80 * MIB)


def test_fragmentation_names_the_blocks_that_pin():
    oom, note = report("fragmented").findings
    assert (oom.cause, note.kind, place(note)) == ("fragmentation", "fragmentation", "job/serve.py:20")
    assert note.bytes_held == 9 * 1000 * MIB
    assert "expandable_segments:True" in note.fix
    assert "per-process cap" in oom.details[1]


def test_graph_pools_are_no_leak():
    pools = report("graphs").findings[0]
    assert (report("graphs").verdict, pools.kind, place(pools)) == ("pass", "graph_pool", "job/graphs.py:14")
    assert "6 private pools" in pools.summary


@pytest.mark.parametrize("name", ["leak", "truncated", "sawtooth", "graphs"])
def test_exhibits_agree_with_the_account(name):
    exhibits, account = report(name).exhibits, report(name).account["cuda:0"]
    totals = [sum(values) for values in zip(*(series.values for series in exhibits.timelines[0].series), strict=True)]
    assert totals[-1] == account.allocated - account.lines.get("the allocator's rounding", 0)
    assert max(totals) == sum(share.size for share in exhibits.breakdowns[0].shares)
    assert sum(segment.size for segment in exhibits.segments) == account.reserved
    assert sum(span.size for segment in exhibits.segments for span in segment.spans if span.used) == account.allocated


@pytest.mark.parametrize(("name", "verdict", "status"), [("healthy", "pass", 0), ("leak", "fail", 1)])
def test_the_command(name, verdict, status):
    done = run_letgo("report", DATA / f"{name}.pickle.gz", "--format", "json")
    assert (json.loads(done.stdout)["verdict"], done.returncode, done.stderr) == (verdict, status, "")


def test_the_command_needs_no_framework():
    script = "import sys; sys.modules.update(torch=None, numpy=None); from letgo._cli.main import main; exit(main())"
    done = run_python("-c", script, "report", DATA / "leak.pickle.gz", "--format", "html")
    assert (done.returncode, done.stderr) == (1, "")
    assert "job/train.py:12" in done.stdout
