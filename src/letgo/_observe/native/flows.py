"""How native memory moved over a run of captures, for each allocating function."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from letgo._graph.reachability import Reachability
from letgo._judge.policy import MIN_UNCOUNTED_GAIN
from letgo._model.capture import Capture
from letgo._model.ledger import Firsts, Site, State, device_name
from letgo._model.series import Trend
from letgo._model.units import MIB
from letgo._observe.heap.account import account_of
from letgo._observe.heap.heaps import Heaps
from letgo._observe.native.lines import UNRECORDED, torch_pools
from letgo._observe.native.origins import Origin, origin_of
from letgo._observe.trend import trend_of

_UNNAMED, _DRIVER = Origin("native code", ""), Origin("the driver (for arrays, graphs or modules)", "")
_ONE_OFF_FLOOR, _SWING_BLOCKS = MIB, 3
_DRIVER_FLOOR = 4 * MIB  # per interval: the driver's total moves by pages of 2 MiB


@dataclass(frozen=True)
class Flow:
    """Native bytes that calls leave behind: either those that a collection frees, or those that stay."""

    device: str
    collected: bool
    trend: Trend
    size: int  # the most that one collection freed, or what has stayed since the first capture
    origins: Mapping[Origin, int]  # their shares, largest first
    blocks: int = 0  # gained in the last interval, where that is known
    # Where the collector runs by itself, its garbage shows as blocks that come and go: the flow, if these are that.
    as_garbage: "Flow | None" = None

    @property
    def origin(self) -> Origin:
        return next(iter(self.origins))

    @property
    def rising(self) -> bool:
        return self.trend.state != "level"


def find_flows(heaps: Heaps, strict: bool) -> list[Flow]:
    ledger = heaps.captures[-1].ledger
    if ledger is None or not heaps.shows_change:
        return []
    recording = ledger.state == "recording"
    flows = list(_recorded(heaps)) if recording else []
    # The driver's own memory also rises with each block, and with each kernel, shape and stream that is new.
    if not recording or not (any(flow.trend.state == "lasting" for flow in flows) or any(firsts_in(heaps))):
        flows += _from_totals(heaps, ledger.state)
    return [flow for flow in flows if flow.as_garbage or matters(flow, strict)]


def firsts_in(heaps: Heaps) -> Firsts:
    """What the launches of the last interval had that no earlier one did."""
    ledgers = [heaps.captures[at].ledger for at in heaps.compared[-2:]]
    counts = [ledger.firsts for ledger in ledgers if ledger]
    return Firsts(*(max(0, new - old) for old, new in zip(*counts, strict=True))) if len(counts) == 2 else Firsts()


def matters(flow: Flow, strict: bool) -> bool:
    """With `strict`, no size is too small."""
    if flow.size <= 0 or not flow.origins:
        return False
    if flow.trend.state == "lasting":
        return True
    if flow.collected:
        return flow.size >= _ONE_OFF_FLOOR
    # The handles and workspaces that a library makes when a framework first uses it are only in the account.
    return not flow.origin.framework and (flow.size >= _ONE_OFF_FLOOR or strict or flow.rising)


def _recorded(heaps: Heaps) -> Iterator[Flow]:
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
        flow = Flow(device_name(device), False, trend, size, _shares(kept[-1] - since, origins), blocks)
        if trend.state != "lasting" and not any(one.ledger and one.ledger.collected for one in heaps.captures):
            swings = _swings(flow.device, [rows[at] for at in heaps.compared], origins, heaps)
            if swings and _dead_owners_vary(swings.origin, [heaps.reaches[at] for at in heaps.compared]):
                flow = replace(flow, as_garbage=swings)
        yield flow

        most = max(freed, key=Counter.total)
        trend = trend_of(heaps.running_total(sum(map(Counter.total, freed[span])) for span in heaps.spans()), floor)
        yield Flow(device_name(device), True, trend, most.total(), _shares(+most, origins))


def _swings(device: str, rows: Sequence[Sequence[Site]], origins: Mapping[int, Origin], heaps: Heaps) -> Flow | None:
    counts = [sum(map(_kept_blocks, row)) for row in rows]
    if max(counts, default=0) - min(counts, default=0) < _SWING_BLOCKS:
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
    return Flow(device, True, Trend("lasting", rate, heaps.counted), sum(shares.values()), shares) if shares else None


def _dead_owners_vary(origin: Origin, reaches: Sequence[Reachability]) -> bool:
    """One object that was left in a cycle once is no reason for blocks to come and go."""
    piles = ([reach.links.nodes[at] for at in reach.garbage] for reach in reaches)
    return len({sum(map(origin.may_belong_to, pile)) for pile in piles} - {0}) > 1


def _native_sites(capture: Capture) -> list[Site]:
    """A framework's own counters show what is in its pool."""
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


def _from_totals(heaps: Heaps, state: State) -> Iterator[Flow]:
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
            if trend.state == "lasting" and min(gains) >= (_DRIVER_FLOOR if heaps.counted else MIN_UNCOUNTED_GAIN):
                yield Flow(name, collected, trend, size, {origin: size})
