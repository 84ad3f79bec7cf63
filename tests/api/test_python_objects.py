"""Strings, numbers and containers are found as arrays are."""

import functools
import itertools
import sys

import pytest
from support import culprit_source, errors_of, kept_by

import letgo

pytestmark = pytest.mark.usefixtures("small_heap")


def floats():
    return [number / 7 for number in range(4096)]


def size_of(values):
    return sys.getsizeof(values) + sum(map(sys.getsizeof, values))


def test_a_scope_sizes_them_as_python_does():
    def texts():
        return [f"{number:060}" for number in range(20_000)]

    assert kept_by(texts) == pytest.approx(size_of(texts()), rel=0.02)


@pytest.mark.slow
def test_a_table_of_records_is_cut_at_its_entries_whatever_their_keys():
    numbers, answers = itertools.count(), {f"request{-number}": {"vector": floats()[:99]} for number in range(1, 99)}
    answers["request0"] = {"vector": floats()}

    def answer():
        for _ in range(40):
            answers[f"request{next(numbers)}"] = {"vector": floats()[:100]}

    (finding,) = errors_of(letgo.check(answer, calls=19))
    assert finding.expression.startswith("answers[*]") and culprit_source(finding).startswith("answers[")
    assert finding.bytes_per_call == pytest.approx(40 * size_of(floats()[:100]), rel=0.15)


def test_a_bounded_cache_of_them_passes():
    numbers, cached = itertools.count(), functools.lru_cache(maxsize=1000)(lambda number: floats())
    assert letgo.check(lambda: len(cached(next(numbers))), calls=19).verdict == "pass"
