"""Where the line runs between growth and what only looks like it."""

import functools

import pytest
from support import MIB, culprit_source, errors_of

import letgo

pytestmark = pytest.mark.usefixtures("small_heap")


@pytest.mark.parametrize("kind", [list, dict])
@pytest.mark.slow
def test_a_container_that_a_bounded_cache_returns_has_no_bound(kind):
    @functools.lru_cache(maxsize=1)
    def registry():
        return kind()

    def step():
        table = registry()
        table.append(bytearray(MIB)) if kind is list else table.update({len(table): bytearray(MIB)})

    (finding,) = errors_of(letgo.check(step, calls=19))
    assert (finding.kind, finding.bytes_per_call) == ("growth", MIB)
    assert "maxsize" not in finding.fix


def test_buffers_that_only_change_hands_are_not_growth():
    pending, done = [bytearray(MIB) for _ in range(40)], []
    report = letgo.check(lambda: done.append(pending.pop()), calls=19)
    assert (report.verdict, report.findings[0].kind) == ("pass", "retained")


def test_a_leak_is_growth_while_another_holder_shrinks():
    pending, kept = [bytearray(2 * MIB) for _ in range(40)], []

    def step():
        pending.pop()
        kept.append(bytearray(MIB))

    assert errors_of(letgo.check(step, calls=19))[0].bytes_per_call == MIB


def test_an_input_that_runs_out_after_the_calls_asked_for_does_not_lose_the_report():
    batches, kept = iter(range(19)), []

    def step():
        next(batches)
        kept.append(bytearray(MIB))

    report = letgo.check(step, calls=19)
    assert culprit_source(errors_of(report)[0]) == "kept.append(bytearray(MIB))"
    assert "extra_call_raised" in [limit["code"] for limit in report.to_dict()["limits"]]
