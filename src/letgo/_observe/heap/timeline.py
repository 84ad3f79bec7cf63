"""Memory over a run of captures, by how it is held."""

from collections import Counter
from collections.abc import Mapping, Sequence

from letgo._model.exhibits import Band, Timeline
from letgo._observe.heap.account import account_of
from letgo._observe.heap.difference import UNNAMED, holdings_of
from letgo._observe.heap.heaps import Heaps
from letgo._observe.native.lines import OTHERS, UNRECORDED

_MAX_HOLDERS = 8


def timelines_of(heaps: Heaps, unit: str) -> tuple[Timeline, ...]:
    captures, reaches = heaps.captures, heaps.reaches
    if len(captures) < (2 if heaps.from_start else 3):
        return ()
    steps = [capture.step for capture in captures]
    if None in steps or len(set(steps)) < len(steps):
        unit, positions = "second", tuple(capture.time - captures[0].time for capture in captures)
    else:
        positions = tuple(float(step or 0) for step in steps)
    accounts = [account_of(capture, reach) for capture, reach in zip(captures, reaches, strict=True)]
    holdings, timelines = list(map(holdings_of, reaches)), []
    for device in accounts[-1]:
        lines = [account[device].lines if device in account else {} for account in accounts]
        lines = _by_holder(lines, [held[device] for held in holdings])
        names = dict.fromkeys(name for line in lines for name in line if name not in {*UNRECORDED, OTHERS})
        series = tuple(Band(name, tuple(line.get(name, 0) for line in lines)) for name in names)
        timelines.append(Timeline(device, unit, positions, series, captures[-1].process.rank))
    return tuple(timelines)


def _by_holder(accounts: Sequence[Mapping[str, int]], holdings: Sequence[Counter[str]]) -> list[Mapping[str, int]]:
    """Take the largest holders out of what is reachable."""
    whole = sum(holdings, Counter[str]())
    largest = [name for name, size in whole.most_common(_MAX_HOLDERS) if 100 * size >= whole.total()]
    split: list[Mapping[str, int]] = []
    for account, held in zip(accounts, holdings, strict=True):
        lines = Counter(account)
        lines[UNNAMED] += lines.pop("reachable", 0) - sum(held[name] for name in largest)
        lines.update({name: held[name] for name in largest})
        split.append(+lines)
    return split
