"""What counts as the same results, given two runs of the original."""

import pytest

from letgo._fix.results import SERIES, Baseline, Results
from letgo._fix.texts import lines_of


def ran(stdout="", variables=None, **series):
    texts = {"stdout": lines_of(stdout, []), "stderr": []}
    return Results(0, texts, {kind: series.get(kind, []) for kind in SERIES}, variables or {})


@pytest.mark.parametrize(
    ("one", "other", "same", "changed"),
    [
        ("loss 0.51", "loss 0.51", "loss 0.51", "loss 0.52"),
        ("loss=0.5,t=1.21", "loss=0.5,t=1.34", "loss=0.5,t=1.77", "loss=0.6,t=1.21"),
        ("0.5 in 0.1s", "0.5 in 0.1s", "0.5 in 0.2s", "0.4 in 0.1s"),
        ("1/9\r9/9 acc 0.7", "1/9\r5/9\r9/9 acc 0.7", "9/9 acc 0.7", "9/9 acc 0.8"),
        ("waiting 1\nacc 0.7", "waiting 1\nwaiting 2\nacc 0.7", "waiting 1\nwaiting 5\nacc 0.7", "waiting 1\nacc 0.8"),
        ("a\nb", "a\nb", "a\nb", "a"),
        ("a\nb", "a\nb", "a\nb", "a\nb\nb"),
    ],
)
def test_only_what_varies_by_itself_may_differ(one, other, same, changed):
    baseline = Baseline(ran(one), ran(other))
    assert (baseline.doubt(), baseline.difference(ran(same))) == ("", "")
    assert baseline.difference(ran(changed)).startswith("stdout")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (ran("accuracy 0.71"), ran("accuracy 0.74")),
        (ran(losses=["a"]), ran(losses=["b"])),
        (ran("1.5", {"scores": "float32[3] a"}), ran("1.5", {"scores": "float32[3] b"})),
    ],
)
def test_results_that_vary_cannot_be_compared(one, other):
    assert Baseline(one, other).doubt()


def test_values_count_though_nothing_prints_them():
    original = ran(weights=["a"], variables={"rows[0]": "a", "gone": "a"})
    baseline = Baseline(original, original)
    assert baseline.difference(ran(weights=["a"], variables={"rows[0]": "a"})) == ""
    assert baseline.difference(ran(weights=["b"])) == "the weights change"
    assert baseline.difference(ran(weights=["a"], variables={"rows[0]": "b"})) == "`rows[0]` ends with another value"
