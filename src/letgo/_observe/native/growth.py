"""How native memory moved over a run of captures, for each allocating function."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from letgo._graph.reachability import Reachability
from letgo._judge.policy import MIN_DRIVER_GAIN, MIN_LISTED_BYTES, MIN_NEW_BLOCKS, MIN_UNCOUNTED_GAIN
from letgo._model.capture import Capture
from letgo._model.ledger import Firsts, Site, State, device_name
from letgo._model.series import Trend
from letgo._observe.heap.account import account_of
from letgo._observe.heap.heaps import Heaps
from letgo._observe.native.lines import UNRECORDED, torch_pools
from letgo._observe.native.origins import Origin, origin_of
from letgo._observe.trend import trend_of

_UNNAMED, _DRIVER = Origin("native code", ""), Origin("the driver (for arrays, graphs or modules)", "")


@dataclass(frozen=True)
class NativeGrowth:
    """Native bytes that calls leave behind: either those that a collection frees, or those that stay."""

    device: str
    collected: bool
    trend: Trend
    size: int  # the most that one collection freed, or what has stayed since the first capture
    origins: Mapping[Origin, int]  # their shares, largest first
    blocks: int = 0  # gained in the last interval, where that is known
    # With automatic collection, garbage shows as blocks that come and go. This is used if a cycle owns the blocks.
    as_garbage: "NativeGrowth | None" = None

    @property
    def origin(self) -> Origin:
        return next(iter(self.origins))

    @property
    def rising(self) -> bool:
        return self.trend.state != "level"


def find_native_growth(heaps: Heaps, strict: bool) -> list[NativeGrowth]:
    ledger = heaps.captures[-1].ledger
    if ledger is None or not heaps.shows_change:
        return []
    recording = ledger.state == "recording"
    rises = list(_recorded(heaps)) if recording else []
    # The driver's own memory also rises with each block, and with each kernel, shape and stream that is new.
    if not recording or not (any(rise.trend.lasting for rise in rises) or any(firsts_in(heaps))):
        rises += _from_totals(heaps, ledger.state)
    return [rise for rise in rises if rise.as_garbage or matters(rise, strict)]


def firsts_in(heaps: Heaps) -> Firsts:
    """How many kernels, shapes and streams were new in the last interval."""
    ledgers = [heaps.captures[at].ledger for at in heaps.compared[-2:]]
    counts = [ledger.firsts for ledger in ledgers if ledger]
    return Firsts(*(max(0, new - old) for old, new in zip(*counts, strict=True))) if len(counts) == 2 else Firsts()


def matters(rise: NativeGrowth, strict: bool) -> bool:
    """Whether it deserves an observation. With `strict`, no size is too small."""
    if rise.size <= 0 or not rise.origins:
        return False
    if rise.trend.lasting:
        return True
    if rise.collected:
        return rise.size >= MIN_LISTED_BYTES
    # The handles and workspaces that a library makes when a framework first uses it are only in the account.
    return not rise.origin.framework and (rise.size >= MIN_LISTED_BYTES or strict or rise.rising)


def _recorded(heaps: Heaps) -> Iterator[NativeGrowth]:
    tables = [{site.number: site for site in _native_sites(capture)} for capture in heaps.captures]
    groups: dict[tuple[int, tuple[str, ...]], dict[int, Origin]] = defaultdict(dict)
    for number, site in {number: site for table in tables for number, site in table.items()}.items():
        origin = origin_of(site)
        groups[site.device, origin.identity][number] = origin
    floor = 0 if heaps.counted else MIN_UNCOUNTED_GAIN
    for (device, _), origins in groups.items():
        rows = [[table[number] for number in origins if number in table] for table in tables]
        kept = [Counter({site.number: site.size - site.covered - site.released for site in row}) for row in rows]
        freed = [Counter({site.number: site.released for site in row}) for row in rows]

        trend = trend_of(heaps.series(kept[at].total() for at in heaps.compared), floor)
        start, start_row = (Counter[int](), []) if heaps.from_start else (kept[0], rows[0])
        since, row = (
            (start, start_row) if trend.state == "level" else (kept[heaps.compared[-2]], rows[heaps.compared[-2]])
        )
        blocks = sum(map(_kept_blocks, rows[-1])) - sum(map(_kept_blocks, row))
        size = kept[-1].total() - start.total()
        rise = NativeGrowth(device_name(device), False, trend, size, _shares(kept[-1] - since, origins), blocks)
        if not trend.lasting and not any(one.ledger and one.ledger.collected for one in heaps.captures):
            swings = _swings(rise.device, [rows[at] for at in heaps.compared], origins, heaps)
            if swings and _dead_owners_vary(swings.origin, [heaps.reaches[at] for at in heaps.compared]):
                rise = replace(rise, as_garbage=swings)
        yield rise

        most = max(freed, key=Counter.total)
        trend = trend_of(heaps.running_total(sum(map(Counter.total, freed[span])) for span in heaps.spans()), floor)
        yield NativeGrowth(device_name(device), True, trend, most.total(), _shares(+most, origins))


def _swings(
    device: str, rows: Sequence[Sequence[Site]], origins: Mapping[int, Origin], heaps: Heaps
) -> NativeGrowth | None:
    counts = [sum(map(_kept_blocks, row)) for row in rows]
    if max(counts, default=0) - min(counts, default=0) < MIN_NEW_BLOCKS:
        return None
    top, bottom = (
        Counter({site.number: site.size - site.covered for site in rows[counts.index(pick(counts))]})
        for pick in (max, min)
    )
    made = [(at, sum(site.allocations for site in row)) for at, row in enumerate(rows) if row]
    (first, before), (last, after) = made[0], made[-1]
    block = (top - bottom).total() / (max(counts) - min(counts))
    rate = round(max(0, after - before) * block / max(1, sum(heaps.lengths[first:last])))
    shares = _shares(Counter({number: top[number] for number in top - bottom}), origins)
    return (
        NativeGrowth(device, True, Trend("lasting", rate, heaps.counted), sum(shares.values()), shares)
        if shares
        else None
    )


def _dead_owners_vary(origin: Origin, reaches: Sequence[Reachability]) -> bool:
    """Whether the number of possible owners among the garbage varies, as the blocks' does."""
    piles = ([reach.links.nodes[at] for at in reach.garbage] for reach in reaches)
    return len({sum(map(origin.may_belong_to, pile)) for pile in piles} - {0}) > 1


def _native_sites(capture: Capture) -> list[Site]:
    """The sites outside the frameworks' pools, which have counters of their own."""
    sites = capture.ledger.sites if capture.ledger else ()
    pools = torch_pools(sites)
    return [site for site in sites if not site.allocator and site.pool not in pools]


def _kept_blocks(site: Site) -> int:
    return site.count * (site.size - site.covered - site.released) // max(1, site.size)


def _shares(sizes: Counter[int], origins: Mapping[int, Origin]) -> dict[Origin, int]:
    shares: Counter[Origin] = Counter()
    for number, size in sizes.items():
        shares[origins[number]] += size
    return dict(shares.most_common())


def _from_totals(heaps: Heaps, state: State) -> Iterator[NativeGrowth]:
    """What the driver counts for the process, and neither a framework nor the ledger knows of."""
    origin = _DRIVER if state == "recording" else _UNNAMED
    window = [(heaps.captures[at], heaps.reaches[at]) for at in heaps.compared]
    ledgers = [capture.ledger for capture, _ in window if capture.ledger and capture.ledger.state == state]
    if len(window) < 2 or len(ledgers) < len(window):
        return
    accounts = [account_of(capture, reach) for capture, reach in window]
    for device in (reading.device for reading in ledgers[-1].readings):
        readings = [one for ledger in ledgers for one in ledger.readings if one.device == device and one.process]
        if len(readings) < len(window):
            continue
        name, freed = device_name(device), [reading.released for reading in readings]
        rest = [sum(account[name].lines.get(line, 0) for line in UNRECORDED) for account in accounts]
        kept = [after - before for before, after in pairwise(all - gone for all, gone in zip(rest, freed, strict=True))]
        for collected, gains, size in (False, kept, sum(kept)), (True, freed[1:], max(freed)):
            trend = trend_of(heaps.running_total(gains))
            if trend.lasting and min(gains) >= (MIN_DRIVER_GAIN if heaps.counted else MIN_UNCOUNTED_GAIN):
                yield NativeGrowth(name, collected, trend, size, {origin: size})
