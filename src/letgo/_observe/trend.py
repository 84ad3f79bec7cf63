"""The one test of whether a rise lasts."""

from collections.abc import Sequence

from letgo._judge.policy import INTERVALS, MIN_SUSTAINED_SHARE
from letgo._model.series import Series, Trend


def trend_of(series: Series, min_rate: float = 0) -> Trend:
    """A rise lasts if it shows in every interval, of two or more, and is not dying down."""
    rates = series.rates
    if not rates or rates[-1] <= 0 or rates[-1] < min_rate:
        return Trend("level", 0, series.counted)
    steady = len(rates) > 1 and min(rates) > 0 and min(rates) >= min_rate
    if steady and (not series.counted or rates[-1] >= rates[-2] * MIN_SUSTAINED_SHARE):
        rate = sum(series.gains[-2:]) / sum(series.lengths[-2:])  # the first interval may still hold warm-up
        return Trend("lasting", max(1, round(rate)), series.counted)
    return Trend("unsettled", max(1, round(rates[-1])), series.counted)


def uncounted(sizes: Sequence[int]) -> Series:
    return Series(tuple(range(len(sizes))), tuple(sizes), counted=False)


def low_water(levels: Sequence[int]) -> Series:
    """The least of each quarter of many readings, which leaves out what comes and goes."""
    parts, count = INTERVALS + 1, len(levels)
    return uncounted([min(levels[count * part // parts : count * (part + 1) // parts]) for part in range(parts)])
