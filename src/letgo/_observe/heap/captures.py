"""Runs the heap's observers over the captures of one process."""

from collections.abc import Collection, Iterable

from letgo._model.observation import Observation
from letgo._observe.heap.cycles import observe_cycles
from letgo._observe.heap.growth import Growth
from letgo._observe.heap.heaps import Heaps
from letgo._observe.heap.holders import largest_holders
from letgo._observe.heap.notebook import with_shell_named
from letgo._observe.heap.origins import with_origins
from letgo._observe.heap.resident import observe_children, with_resident_rise
from letgo._observe.heap.retained import observe_retained
from letgo._observe.heap.unattributed import find_unattributed, with_unattributed
from letgo._observe.lines import with_known_cycles
from letgo._observe.native.caches import with_caches_named
from letgo._observe.native.growth import find_native_growth
from letgo._observe.native.owners import with_native_growth


def observe(heaps: Heaps, strict: bool = False) -> list[Observation]:
    """What grows, garbage, and what else is held. With `strict`, no native allocation is too small."""
    growth, reaches = Growth(heaps), heaps.reaches
    found = _with_allocators(heaps, growth, strict, ignored=())
    if len(reaches) == 1:
        return _completed([*found, *largest_holders(reaches[0])], heaps)
    claimed = growth.claimed if heaps.compared[-1:] == [len(reaches) - 1] else ()
    return _completed([*found, *observe_retained(reaches[0], reaches[-1], claimed)], heaps)


def observe_changes(heaps: Heaps, ignored: Collection[str] = ()) -> list[Observation]:
    """Of a job: only what grows, and garbage. The totals of the `ignored` allocators are not read."""
    found = with_resident_rise(_with_allocators(heaps, Growth(heaps), False, ignored), heaps)
    return _completed([*found, *observe_children(heaps)], heaps)


def observe_objects(heaps: Heaps) -> list[Observation]:
    """As `observe_changes`, from the heap alone: in the middle of a step, totals include what is in flight."""
    return _completed([*observe_cycles(heaps, with_handles=False), *Growth(heaps).observations()], heaps)


def _with_allocators(heaps: Heaps, growth: Growth, strict: bool, ignored: Collection[str]) -> list[Observation]:
    unattributed = [unseen for unseen in find_unattributed(heaps) if unseen.allocator not in ignored]
    rises, ledger = find_native_growth(heaps, strict), heaps.captures[-1].ledger
    native = bool(rises) or any(unseen.kept.lasting or unseen.collected.lasting for unseen in unattributed)
    found = [*observe_cycles(heaps, with_handles=native), *growth.observations()]
    found = with_native_growth(rises, found, bool(ledger and ledger.collected), strict)
    for unseen in unattributed:
        found = with_unattributed(unseen, found, heaps)
    return with_caches_named(found, rises, heaps)


def _completed(observations: Iterable[Observation], heaps: Heaps) -> list[Observation]:
    found = with_origins((seen for seen in observations if seen.bytes_held), heaps.captures)
    found = with_known_cycles(found, heaps.captures[-1].process.versions)
    return with_shell_named(found, heaps.reaches[-1].links)
