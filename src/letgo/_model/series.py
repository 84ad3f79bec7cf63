"""Bytes over time, whatever the source, and whether they keep rising."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal


@dataclass(frozen=True)
class Series:
    steps: tuple[int, ...]  # calls or steps finished at each reading
    sizes: tuple[int, ...]  # bytes at each reading
    counted: bool = True  # if not, `steps` only orders the readings

    @property
    def gains(self) -> list[int]:
        return [after - before for before, after in pairwise(self.sizes)]

    @property
    def lengths(self) -> list[int]:
        return [max(1, after - before) for before, after in pairwise(self.steps)]

    @property
    def rates(self) -> list[float]:
        return [gain / length for gain, length in zip(self.gains, self.lengths, strict=True)]


@dataclass(frozen=True)
class Trend:
    state: Literal["level", "unsettled", "lasting"] = "level"  # unsettled: it rose last time, but not steadily
    rate: int = 0  # bytes per step, or per interval where steps were not counted
    counted: bool = True

    @property
    def lasting(self) -> bool:
        return self.state == "lasting"
