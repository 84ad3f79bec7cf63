"""A ledger's bytes over time and near the peak, by allocating call."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from letgo._model.exhibits import Band, Breakdown, Exhibits, Share, Timeline
from letgo._model.ledger import Ledger, Site, device_name
from letgo._model.places import short_path
from letgo._observe.native.origins import Origin, origin_of
from letgo._observe.native.programs import cause_of

POINTS, MAX_SERIES = 100, 8


def ledger_exhibits(ledger: Ledger) -> Exhibits:
    devices: dict[int, list[Site]] = defaultdict(list)
    for site in ledger.sites:
        if site.history:
            devices[site.device].append(site)
    timelines = tuple(_timeline(ledger, device, sites) for device, sites in sorted(devices.items()))
    return Exhibits(timelines, breakdowns=tuple(_breakdowns(ledger)))


def _breakdowns(ledger: Ledger) -> Iterator[Breakdown]:
    devices: dict[int, dict[Origin, list[Site]]] = defaultdict(lambda: defaultdict(list))
    for site in ledger.sites:
        if site.device >= 0 and site.read_size:
            devices[site.device][cause_of(site)[1]].append(site)
    for device, causes in sorted(devices.items()):
        shares = [
            Share(_label(origin), sum(site.read_size for site in sites), sum(site.read_count for site in sites))
            for origin, sites in causes.items()
        ]
        if len(shares) > 1:
            shares.sort(key=lambda share: -share.size)
            yield Breakdown("Near the peak", device_name(device), tuple(shares), ledger.rank)


def _label(origin: Origin) -> str:
    first = origin.culprits[0] if origin.culprits else None
    return f"{origin.name} at {short_path(first.file)}:{first.line}" if first and first.line else origin.name


def _timeline(ledger: Ledger, device: int, sites: list[Site]) -> Timeline:
    start = min(_start(site) for site in sites)
    end = max(site.history[-1].time for site in sites)
    times = [start + (end - start) * point // POINTS for point in range(POINTS + 1)]
    totals: dict[str, list[int]] = defaultdict(lambda: [0] * len(times))
    for site in sites:
        total = totals[_label(origin_of(site))]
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
