"""What the page leaves out to stay small, and what it must keep when it does."""

import json
import re
from dataclasses import replace

from html_samples import CYCLE, GROWTH, NOTE, small, timeline
from hypothesis import given, settings
from hypothesis import strategies as st

from letgo._model.exhibits import Band, Exhibits, RankTotal, SegmentMap, Span, Timeline
from letgo._model.report import Account, Hop, Report
from letgo._render.html import diagram, render_fragment, render_page, segments, timelines
from letgo._render.html.bars import account_bars
from letgo._render.html.phrases import prose
from letgo._report import Report as PublicReport

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def charts(report):
    return json.loads(re.search('id="charts">(.*?)</script>', render_page(report))[1])


def test_a_long_timeline_keeps_its_ends_its_peak_and_its_trough():
    values = [1000 + index % 7 for index in range(100_000)]
    values[31_337], values[77_001] = 9999, 1
    long = Timeline("cuda:0", "event", tuple(map(float, range(100_000))), (Band("a", tuple(values)),))
    [view] = charts(Report(exhibits=Exhibits((long,))))["timeline"]["views"]
    assert len(view["positions"]) <= timelines.MAX_POINTS
    assert {0, 31_337, 77_001, 99_999} <= set(view["positions"])
    assert view["bands"][0]["values"] == [values[int(position)] for position in view["positions"]]


def test_small_bands_are_summed_but_never_the_culprit():
    series = (*(Band(f"job/train.py:31{n}", (100 + n, 200)) for n in range(50)), Band("job/train.py:31", (0, 1)))
    report = Report((GROWTH,), exhibits=Exhibits((Timeline("cuda:0", "step", (0, 1), series),)))
    bands = charts(report)["timeline"]["views"][0]["bands"]
    assert len(bands) == timelines.MAX_SERIES + 1
    assert [band["label"] for band in bands if band["role"] == "blamed"] == ["job/train.py:31"]
    assert [sum(band["values"][i] for band in bands) for i in (0, 1)] == [6225, 10_001]


def test_of_many_ranks_the_failing_and_the_fullest_are_drawn():
    totals = tuple(RankTotal(rank, "cuda:0", rank, rank) for rank in range(100))
    exhibits = Exhibits(tuple(timeline(3, rank) for rank in range(100)), ranks=totals)
    drawn = charts(Report((replace(GROWTH, ranks=(3, 5)),), exhibits=exhibits))
    assert [view["title"] for view in drawn["timeline"]["views"][:2]] == ["rank 5, cuda:0", "rank 99, cuda:0"]
    assert drawn["timeline"]["omitted"] == 84
    assert [bar[0] for bar in drawn["ranks"]["views"][0]["bars"] if bar[4]] == [3, 5]


SPANS = st.lists(st.builds(Span, st.integers(1, 99), st.booleans(), st.sampled_from("abc")), max_size=30)


@seeded
@given(st.lists(SPANS, min_size=1, max_size=6), st.integers(12, 60))
def test_merging_spans_keeps_the_budget_and_each_segments_totals(layouts, budget):
    maps = [SegmentMap("cuda:0", sum(span.size for span in spans), tuple(spans)) for spans in layouts]
    drawn = segments._chart(maps, 6, budget)["segments"]
    assert sum(len(flat) for *_, flat in drawn) <= 2 * budget
    used = [(sum(flat[::2]), sum(flat[i] for i in range(0, len(flat), 2) if flat[i + 1] >= 0)) for *_, flat in drawn]
    assert sorted(used) == sorted((item.size, sum(span.size for span in item.spans if span.used)) for item in maps)


def test_the_totals_count_segments_that_the_map_leaves_out():
    maps = (SegmentMap("cuda:0", 10, (Span(3, True), Span(7, False))),) * 10_000
    [view] = charts(Report(exhibits=Exhibits(segments=maps)))["segments"]["views"]
    assert len(view["segments"]) == segments.MAX_SEGMENTS
    assert (view["count"], view["size"], view["used"], view["pinned"]) == (10_000, 100_000, 30_000, 70_000)


def test_an_account_of_many_lines_keeps_every_byte():
    [bar] = account_bars(Report(account={"cuda:0": Account(0, 0, {f"line {n}": n for n in range(100)})}))
    assert (len(bar.shares), bar.total) == (10, 4950)


def test_an_account_shows_the_reserve_that_its_lines_leave_out():
    accounts = {"a": Account(3, 10, {"tensors": 3}), "b": Account(3, 10, {"tensors": 3, "cached": 7, "context": 5})}
    assert [(bar.idle, bar.total) for bar in account_bars(Report(account=accounts))] == [(7, 10), (0, 15)]


def test_a_long_path_keeps_its_ends_and_its_cut():
    path = (*(Hop(f"node {n}", ".next", cut=n == 5000) for n in range(10_000)), Hop("Tensor"))
    rows = diagram.diagram_of(replace(CYCLE, path=path)).rows
    holders = [row.hop.holder for row in rows if row.shape == "holder"]
    assert {"node 0", "node 5000", "node 5001", "Tensor"} <= set(holders)
    assert len(holders) <= diagram.MAX_HOPS
    assert len(holders) + sum(row.skipped for row in rows) == len(path)


NAMES = st.sampled_from(["A", "B", "itself", ""])


@seeded
@given(st.lists(st.builds(Hop, NAMES, st.sampled_from(["", ".x"]), st.booleans(), back_to=NAMES), max_size=20))
def test_any_path_shows_each_reference_and_loops_only_upwards(path):
    drawn = diagram.diagram_of(replace(CYCLE, path=tuple(path)))
    assert [row.hop for row in drawn.rows if row.shape in ("edge", "back")] == [hop for hop in path if hop.edge]
    for loop in drawn.loops:
        assert loop.top < loop.bottom
        assert (drawn.rows[loop.top].shape, drawn.rows[loop.bottom].shape) == ("holder", "back")


def test_findings_past_the_limit_are_counted():
    html = render_fragment(Report((NOTE,) * 148))
    assert html.count("<details") == 20
    assert "128 more findings, holding 1.00 GiB" in html


def test_odd_names_are_spelled_out_and_long_ones_cut():
    html = render_page(replace(small(), findings=(replace(CYCLE, summary="a\x1b[31m\u202e\ud800é" + "x" * 10**7),)))
    assert html.isascii()
    assert r"a\x1b[31m\u202e\ud800&#233;" in html
    assert len(html) < 200_000


def test_backticks_become_code_only_in_pairs():
    assert prose("`a<b` or `c") == "<code>a&lt;b</code> or `c"


def test_the_page_carries_the_chart_librarys_licence():
    assert "Copyright (c) 2022 Leon Sorokin" in render_page(Report())


def test_a_notebook_gets_the_findings():
    assert CYCLE.summary in PublicReport((CYCLE,))._repr_html_()


def test_an_answer_to_why_has_no_verdict_and_unfolds_each_holder():
    notes = (replace(NOTE, bytes_held=64),) * 2
    assert "No leak" in render_fragment(Report(notes))
    answer = render_fragment(Report(notes, answers=True))
    assert "PASS" not in answer and "No leak" not in answer
    assert answer.count('lg-note" open>') == 2


def test_bytes_at_fault_come_first_in_an_account_and_are_red():
    [bar] = account_bars(Report(account={"cuda:0": Account(5, 5, {"reachable": 3, "garbage": 2})}))
    assert ([share.label for share in bar.shares], bar.tints) == (["garbage", "reachable"], ["blamed0", "c0"])
