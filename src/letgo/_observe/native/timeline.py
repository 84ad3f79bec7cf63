"""A ledger's bytes over time, by allocating call."""

from bisect import bisect_left
from collections import defaultdict

from letgo._model.exhibits import Band, Timeline
from letgo._model.ledger import Ledger, Site, device_name
from letgo._observe.native.origins import origin_of

POINTS, MAX_SERIES = 100, 8


def timelines(ledger: Ledger) -> tuple[Timeline, ...]:
    devices: dict[int, list[Site]] = defaultdict(list)
    for site in ledger.sites:
        if site.history:
            devices[site.device].append(site)
    return tuple(_timeline(ledger, device, sites) for device, sites in sorted(devices.items()))


def _timeline(ledger: Ledger, device: int, sites: list[Site]) -> Timeline:
    start = min(_start(site) for site in sites)
    end = max(site.history[-1].time for site in sites)
    times = [start + (end - start) * point // POINTS for point in range(POINTS + 1)]
    totals: dict[str, list[int]] = defaultdict(lambda: [0] * len(times))
    for site in sites:
        total = totals[origin_of(site).label]
        for index, level in enumerate(_levels(site, times)):
            total[index] += level
    series = sorted((Band(label, tuple(values)) for label, values in totals.items()), key=lambda s: -max(s.values))
    if rest := series[MAX_SERIES:]:
        series[MAX_SERIES:] = [Band("other calls", tuple(map(sum, zip(*(s.values for s in rest), strict=True))))]
    return Timeline(device_name(device), "second", tuple(time / 1e6 for time in times), tuple(series), ledger.rank)


def _start(site: Site) -> int:
    return min([site.history[0].time, *(pile.began.time for pile in site.piles)])


def _levels(site: Site, times: list[int]) -> list[int]:
    start, ends = _start(site), [period.time for period in site.history]

    def level(time: int) -> int:
        index = bisect_left(ends, time)
        if time < start or index == len(ends):
            return 0 if time < start else site.size
        period = site.history[index]
        # A period of one event holds the level that the event brought, at its end.
        waiting = period.low == period.high and index > 0 and time < period.time
        return site.history[index - 1].high if waiting else period.high

    return [level(time) for time in times]
