from dataclasses import replace

from support import MIB

from letgo._model.exhibits import Exhibits, Timeline
from letgo._model.report import Account, Finding, Limit, Process, Report
from letgo._pipeline.ranks import merge
from letgo._render.text import render_text

LEAK = Finding("growth", "error", "cuda:0", 80 * MIB, "grows", "1:leak")


def rank(number, *findings, world_size=0, allocated=1000 * MIB, limits=()):
    device = f"cuda:{number % 8}"
    return Report(
        tuple(replace(finding, device=device) for finding in findings),
        {device: Account(allocated, 2 * allocated, {"tensors": allocated})},
        (Process(number, f"host{number // 8}", number, world_size=world_size),),
        limits,
        exhibits=Exhibits(timelines=(Timeline(device, "step", (0,), ()),)),
    )


def test_one_cause_on_every_rank_is_one_finding():
    report = merge([rank(number, LEAK) for number in reversed(range(64))])
    (finding,) = report.findings
    assert (finding.ranks, finding.bytes_held, finding.details) == (tuple(range(64)), 80 * MIB, ())
    assert "ranks 0-63: grows" in render_text(report)
    assert report.account["cuda:3"] == Account(8000 * MIB, 16000 * MIB, {"tensors": 8000 * MIB})
    assert (len(report.exhibits.ranks), len(report.exhibits.timelines), len(report.processes)) == (64, 4, 64)


def test_the_only_rank_that_leaks_is_named_and_drawn():
    report = merge([rank(number, *[LEAK] * (number == 37)) for number in range(64)])
    (finding,) = report.findings
    assert (finding.ranks, finding.device, report.exhibits.timelines[0].rank) == ((37,), "cuda:5", 37)
    assert finding.details[0].startswith("Only rank 37 of 64")


def test_the_only_rank_that_does_not_leak():
    report = merge([rank(number, *[LEAK] * (number != 2)) for number in range(8)])
    assert report.findings[0].details == ("Not on rank 2.",)


def test_the_rank_that_leaks_most():
    report = merge([rank(number, replace(LEAK, bytes_held=MIB << 4 * (number == 5))) for number in range(8)])
    assert report.findings[0].bytes_held == 16 * MIB
    assert report.findings[0].details == ("These figures are rank 5's; the median rank has 1.0 MiB.",)


def test_a_heavy_rank_is_a_note():
    report = merge([rank(number, allocated=(1000 + 900 * (number == 0)) * MIB) for number in range(8)])
    assert [(f.severity, f.ranks, f.bytes_held) for f in report.findings] == [("note", (0,), 900 * MIB)]


def test_ooms_of_different_causes_stay_apart():
    oom = replace(LEAK, kind="oom")
    report = merge([rank(0, replace(oom, cause="leak")), rank(1, replace(oom, cause="other_process"))])
    assert [(finding.cause, finding.ranks) for finding in report.findings] == [("leak", (0,)), ("other_process", (1,))]


def test_missing_ranks():
    reports = [rank(number, world_size=8) for number in (0, 1, 2, 4)]
    assert merge(reports).verdict == merge(reports[:1]).verdict == "inconclusive"
    assert "ranks 3, 5-7" in merge(reports).limits[0].message
    assert merge(reports, whole_job=False).verdict == "pass"


def test_limits_are_stated_once():
    shared, own = Limit("same", "As everywhere."), Limit("odd", "Only here.", inconclusive=True)
    limits = [(shared, Limit("figures", f"{number} events."), *[own] * (number == 9)) for number in range(100)]
    report = merge([rank(number, limits=limits[number]) for number in range(100)])
    messages = ["As everywhere.", "0 events. (The figures are rank 0's.)", "On rank 9: Only here."]
    assert ([limit.message for limit in report.limits], report.verdict) == (messages, "inconclusive")
