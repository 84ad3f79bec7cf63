"""The captures of one process, ready to be compared."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from letgo._graph.index import GraphIndex
from letgo._graph.reachability import Reachability
from letgo._judge.policy import INTERVALS
from letgo._model.capture import Capture
from letgo._model.job_state import BY_TIME
from letgo._model.series import Series


class Heaps:
    """`captures` are oldest first. `compared` has the positions of the last few, whose intervals are judged.

    With `from_start`, all that they hold counts as new; otherwise the first capture is what was there before.
    With `one_block`, they enclose code that ran once. `steps` overrides the step at which each counts as taken,
    and `reaches` who counts as holding what.
    """

    def __init__(
        self,
        captures: Sequence[Capture],
        *,
        from_start: bool = False,
        one_block: bool = False,
        steps: Sequence[int | None] | None = None,
        reaches: Sequence[Reachability] = (),
    ) -> None:
        self.captures, self.from_start, self.one_block = captures, from_start, one_block
        self.reaches = list(reaches) or _reaches(captures)
        steps = steps or [capture.step for capture in captures]
        self.counted = None not in steps
        # The first call is special, so the interval after the baseline is not judged.
        warm = [at for at, capture in enumerate(captures) if capture.reason != "baseline"]
        if self.counted:  # of several captures at one step, the last stands for it
            warm = list({steps[at]: at for at in warm}.values())
        self.compared = warm[-INTERVALS - 1 :]
        self._steps = tuple(steps[at] or 0 if self.counted else at for at in self.compared)
        self.lengths = self.series(0 for _ in self.compared).lengths  # of the intervals, in calls

    @property
    def shows_change(self) -> bool:
        return self.from_start or len(self.captures) > 1

    def series(self, sizes: Iterable[int]) -> Series:
        """From a size for each compared capture."""
        return Series(self._steps, tuple(sizes), self.counted)

    def running_total(self, gains: Iterable[int]) -> Series:
        """From a gain for each interval."""
        return self.series(list(accumulate(gains, initial=0))[: len(self.compared)])

    def spans(self) -> list[slice]:
        """For each interval, the captures that were taken during it or at its end."""
        return [slice(before + 1, after + 1) for before, after in pairwise(self.compared)]


def _reaches(captures: Sequence[Capture]) -> list[Reachability]:
    """Captures by time fall into different calls. A path from one of those would be a new slot each time."""
    indexes = [GraphIndex(capture.graph) for capture in captures]
    if not captures[1:] or any(capture.reason != BY_TIME for capture in captures):
        return list(map(Reachability, indexes))
    calls = [
        {at: (links.nodes[at].label.file, links.nodes[at].label.name) for at in links.having("running")}
        for links in indexes
    ]
    lasting = set.intersection(*(set(each.values()) for each in calls))
    passing = ({at for at, call in each.items() if call not in lasting} for each in calls)
    return [Reachability(links, passing=roots) for links, roots in zip(indexes, passing, strict=True)]
