"""Finds where a verdict changes along a line of versions, some of which have no verdict."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

# Whether a version leaks, or None if it cannot be checked. It is asked again freely, so it should remember.
Judge = Callable[[str], bool | None]


def every_change(versions: Sequence[str], leaks: Judge) -> list[tuple[str, str]]:
    judged = [version for version in versions if leaks(version) is not None]
    return [(before, after) for before, after in pairwise(judged) if leaks(before) != leaks(after)]


def one_change(versions: Sequence[str], leaks: Judge) -> list[tuple[str, str]]:
    """Binary search, between the outermost versions that can be checked. Empty if those two agree."""

    def first_judged(indices: Iterable[int]) -> int | None:
        return next((index for index in indices if leaks(versions[index]) is not None), None)

    low = first_judged(range(len(versions)))
    high = None if low is None else first_judged(range(len(versions) - 1, low, -1))
    if low is None or high is None or leaks(versions[low]) == leaks(versions[high]):
        return []
    while (middle := first_judged(_from_the_middle(low, high))) is not None:
        low, high = (middle, high) if leaks(versions[middle]) == leaks(versions[low]) else (low, middle)
    return [(versions[low], versions[high])]


def _from_the_middle(low: int, high: int) -> Iterable[int]:
    """Halves, then quarters, and so on: broken versions come in runs, so the next-door one is a poor second try."""
    spans = [(low, high)]
    for start, stop in spans:
        if stop - start > 1:
            middle = (start + stop) // 2
            yield middle
            spans += [(start, middle), (middle, stop)]
