"""Titles and labels for lists of holders."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from letgo._model.exhibits import Breakdown, Share
from letgo._model.facts import SavedForBackward
from letgo._model.observation import Observation
from letgo._model.units import MIB
from letgo._render.findings.holders import holder_phrase, keeper_of


def holder_breakdowns(holders: Sequence[Observation], rank: int) -> Iterator[Breakdown]:
    for device in dict.fromkeys(seen.device for seen in holders):
        shares = tuple(
            Share(holder_phrase(seen) if seen.has(SavedForBackward) else keeper_of(seen), seen.bytes_held)
            for seen in holders
            if seen.device == device and seen.bytes_held >= MIB
        )
        if shares:
            yield Breakdown("Largest holders", device, shares, rank, of_holders=True)


def change_breakdowns(changes: Iterable[tuple[str, Counter[str], Counter[str]]], rank: int) -> Iterator[Breakdown]:
    """From each device's gains and losses, by holder."""
    for device, gained, lost in changes:
        for title, change in ("Growth", gained), ("Freed", lost):
            if shares := tuple(Share(name, size) for name, size in change.most_common()):
                yield Breakdown(f"{title} since the first capture, by holder", device, shares, rank)
