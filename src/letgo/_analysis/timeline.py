"""Memory over a run of captures, by how it is held."""

from collections.abc import Sequence

from letgo._analysis.account import account_of
from letgo._analysis.ledger.lines import OTHERS, UNRECORDED
from letgo._analysis.reach import Reach
from letgo._model.capture import Capture
from letgo._model.exhibits import Series, Timeline


def timelines_of(captures: Sequence[Capture], reaches: Sequence[Reach], unit: str) -> tuple[Timeline, ...]:
    if len(captures) < 3:
        return ()
    steps = [capture.step for capture in captures]
    if None in steps or len(set(steps)) < len(steps):
        unit, positions = "second", tuple(capture.time - captures[0].time for capture in captures)
    else:
        positions = tuple(float(step or 0) for step in steps)
    accounts = [account_of(capture, reach) for capture, reach in zip(captures, reaches, strict=True)]
    timelines = []
    for device in accounts[-1]:
        lines = [account[device].lines if device in account else {} for account in accounts]
        names = dict.fromkeys(name for line in lines for name in line if name not in {*UNRECORDED, OTHERS})
        series = tuple(Series(name, tuple(line.get(name, 0) for line in lines)) for name in names)
        timelines.append(Timeline(device, unit, positions, series, captures[-1].process.rank))
    return tuple(timelines)
