"""Tells a leak from a working set, in a program whose calls and steps letgo cannot see.

Kernel launches are the clock. A model's weights pile up too, but the work comes after them; a leak rises for as long
as the work goes on, and then stays, or goes all at once.
"""

from itertools import pairwise

from letgo._model.ledger import Pile, Site
from letgo._model.units import MIB

MIN_BYTES = MIB
MIN_BLOCKS = {"standing": 32, "reclaimed": 32, "freed": 100}  # a pass through a deep network frees dozens at once


def leaked_pile(site: Site) -> Pile | None:
    """The tallest of the site's piles that is a leak."""
    piles = [pile for pile in site.piles if _is_large(pile) and _kept_rising(pile, site) and not _was_used(pile)]
    return max(piles, key=lambda pile: pile.size, default=None)


def _is_large(pile: Pile) -> bool:
    return pile.size >= MIN_BYTES and pile.count >= MIN_BLOCKS[pile.fate]


def _kept_rising(pile: Pile, site: Site) -> bool:
    """Where most blocks were freed on the way, as when only an error path leaks, the low-water mark decides."""
    if pile.allocations <= 1.25 * pile.count:
        return True
    lows = [period.low for period in site.history if pile.began.time <= period.time <= pile.topped.time]
    if len(lows) < 8:
        return False
    floors = [min(lows[len(lows) * part // 4 : len(lows) * (part + 1) // 4]) for part in range(4)]
    return all(later - earlier >= pile.size / 16 for earlier, later in pairwise(floors))


def _was_used(pile: Pile) -> bool:
    """Whether the program worked on after the rise had ended, for many launches or for a few long ones."""
    during, after = pile.topped.launches - pile.began.launches, pile.ended.launches - pile.topped.launches
    if after > during / 4:
        return True
    lasted = pile.ended.time - pile.topped.time >= pile.topped.time - pile.began.time
    return lasted and after > 2 * during / pile.count
