"""Observes a program whose calls and steps letgo cannot see, from its ledger alone.

Kernel launches are the clock. A model's weights pile up too, but the work comes after them; a leak rises for as long
as the work goes on, and then stays, or goes all at once.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from letgo._judge import policy
from letgo._model import facts
from letgo._model.ledger import Ledger, Pile, Reading, Site, device_name
from letgo._model.observation import Fact, Observation
from letgo._model.report import fingerprint
from letgo._model.series import Trend
from letgo._model.shortage import Shortage
from letgo._observe.native.origins import Origin, origin_of
from letgo._observe.trend import low_water, trend_of

Cause = tuple[int, Origin]  # with the device


def observe_program(ledger: Ledger) -> Iterator[Observation]:
    rising: dict[tuple[Cause, bool], list[tuple[Site, Pile]]] = defaultdict(list)
    standing: dict[Cause, list[Site]] = defaultdict(list)
    for site in ledger.sites:
        if pile := _lasting_pile(site):
            rising[cause_of(site), pile.fate == "freed"].append((site, pile))
        elif site.size and not site.allocator:
            standing[cause_of(site)].append(site)
    piles = [_observe_piles(members) for members in rising.values()]
    yield from piles
    for sites in standing.values():
        if (size := sum(site.size for site in sites)) >= policy.MIN_LISTED_BYTES:
            yield _observe("retained", sites[0], size, facts.NativeBlocks(sum(site.count for site in sites)))
    # A program that frees and tries again, or that ends well, has dealt with its failure.
    yield from (_observe_failure(ledger, site, piles) for site in ledger.sites if site.failed_last and ledger.status)


def cause_of(site: Site) -> Cause:
    """One allocating line is one cause, whoever called it."""
    origin = origin_of(site)
    return site.device, replace(origin, culprits=origin.culprits[:1], chain=(), classes=frozenset())


def _lasting_pile(site: Site) -> Pile | None:
    """The tallest of the site's piles that rose for as long as the program worked."""
    large = (p for p in site.piles if p.size >= policy.MIN_LISTED_BYTES and p.count >= policy.MIN_PILE_BLOCKS[p.fate])
    lasting = [pile for pile in large if _kept_rising(pile, site) and not _was_used(pile)]
    return max(lasting, key=lambda pile: pile.size, default=None)


def _kept_rising(pile: Pile, site: Site) -> bool:
    """Where many blocks were freed on the way, as when only an error path leaks, the low-water mark decides."""
    if pile.count >= policy.MIN_UNFREED_SHARE * pile.allocations:
        return True
    lows = [period.low for period in site.history if pile.began.time <= period.time <= pile.topped.time]
    enough = len(lows) >= 2 * (policy.INTERVALS + 1)  # a low-water mark takes two readings
    return enough and trend_of(low_water(lows), policy.MIN_PILE_GAIN_SHARE * pile.size).lasting


def _was_used(pile: Pile) -> bool:
    """Whether the program worked on after the rise had ended, for many launches or for a few long ones."""
    during, after = pile.topped.launches - pile.began.launches, pile.ended.launches - pile.topped.launches
    lasted = pile.ended.time - pile.topped.time >= pile.topped.time - pile.began.time
    return after > policy.MAX_LATER_WORK_SHARE * during or (lasted and after > 2 * during / pile.count)


def _observe_piles(members: list[tuple[Site, Pile]]) -> Observation:
    site, tallest = max(members, key=lambda member: member[1].size)
    # Piles that did not stand at the same time do not add up.
    piles = [p for _, p in members if p is tallest or p.began.time <= tallest.topped.time <= p.ended.time]
    size, count, freed = sum(pile.size for pile in piles), sum(pile.count for pile in piles), tallest.fate == "freed"
    seen = _observe("late_free" if freed else "unknown_holder", site, size, facts.NativeBlocks(count, tallest))
    return replace(seen, trend=Trend("lasting", round(size / count))).with_facts(
        facts.FreedInBursts() if freed else None
    )


def _observe_failure(ledger: Ledger, site: Site, piles: list[Observation]) -> Observation:
    reading = next((one for one in ledger.readings if one.device == site.device), Reading(site.device))
    allocated = sum(other.read_size for other in ledger.sites if other.device == site.device)
    shortage = Shortage(
        site.failed_size,
        allocated,
        allocated,  # the driver keeps no cache for plain allocations
        reading.total - reading.used if reading.total else None,
        leaked=sum(seen.bytes_held for seen in piles if seen.device == device_name(site.device)),
        foreign=max(0, reading.used - reading.process) if reading.process else 0,
    )
    return _observe("oom", site, allocated, facts.FailedRequest(shortage))


def _observe(fate: str, site: Site, size: int, fact: Fact) -> Observation:
    origin = origin_of(site)
    known = facts.NativeOrigin(origin.name, origin.chain), fact
    name = fingerprint(fate, *origin.identity)
    return Observation(name, device_name(site.device), size, culprits=origin.culprits, facts=known)
