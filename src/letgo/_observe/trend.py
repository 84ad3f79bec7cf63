"""Whether growth lasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from letgo._model.capture import Capture

WINDOW = 3  # intervals that are judged
LONGEST_PERIOD = 16  # calls; a shorter run cannot tell growth from a pattern such as gradient accumulation


@dataclass(frozen=True)
class Trend:
    state: Literal["level", "unsettled", "lasting"]
    rate: int = 0  # per call, or per interval where calls were not counted


class Clock:
    """The calls between the captures that are compared. The baseline is left out, since first calls are special."""

    def __init__(self, captures: Sequence[Capture]) -> None:
        warm = [at for at, capture in enumerate(captures) if capture.reason != "baseline"]
        self.counted = all(capture.step is not None for capture in captures)
        if self.counted:  # of several captures at one step, the last stands for it
            warm = list({captures[at].step: at for at in warm}.values())
        self.positions = warm[-WINDOW - 1 :]
        steps = [captures[at].step or 0 for at in self.positions]
        self.calls = [max(1, after - before) if self.counted else 1 for before, after in pairwise(steps)]

    def trend(self, series: Sequence[int], floor: int = 0) -> Trend:
        """Judge a series with one value for each capture."""
        return self.trend_of_gains(
            [series[after] - series[before] for before, after in pairwise(self.positions)], floor
        )

    def trend_of_gains(self, gains: Sequence[int], floor: int = 0) -> Trend:
        rates = [gain / calls for gain, calls in zip(gains, self.calls, strict=True)]
        if not rates or rates[-1] <= 0 or rates[-1] < floor:
            return Trend("level")
        # The first interval may still hold warm-up.
        rate = max(1, round(sum(gains[-2:]) / sum(self.calls[-2:])))
        steady = len(rates) > 1 and min(rates) > 0 and min(rates) >= floor
        if steady and (not self.counted or rates[-1] >= rates[-2] / 2):
            return Trend("lasting", rate)
        return Trend("unsettled", max(1, round(rates[-1])))
