"""Sorts snapshots by the process that took them."""

from bisect import bisect_left
from collections.abc import Sequence

from letgo._model.history import History, Snapshot


def by_process(snapshots: Sequence[Snapshot]) -> list[list[int]]:
    """The positions of each process's snapshots, in time order; where they have no times, in the order given."""
    times = [snapshot.time for snapshot in snapshots]
    groups: list[list[int]] = []
    for index in sorted(range(len(snapshots)), key=lambda index: times[index] if all(times) else 0):
        group = next((group for group in groups if _continues(snapshots[group[-1]], snapshots[index])), None)
        if group is None:
            groups.append([index])
        else:
            group.append(index)
    return sorted(groups, key=min)


def _continues(earlier: Snapshot, later: Snapshot) -> bool:
    return any(a.device == b.device and _same_process(a, b) for a in earlier.histories for b in later.histories)


def _same_process(earlier: History, later: History) -> bool:
    """A snapshot names no process, but a process keeps its segments, and its history repeats itself."""
    one, other = ({(s.address, 0 if s.expandable else s.size) for s in h.segments} for h in (earlier, later))
    if not one & other:
        return False
    ours, theirs = earlier.lifetimes.time, later.lifetimes.time
    start = bisect_left(later.lifetimes.born, 0)
    if ours and ours[-1] and start < len(theirs) and theirs[start] <= ours[-1] <= theirs[-1]:
        return ours[-1] in theirs and (len(ours) < 2 or ours[-2] < theirs[start] or ours[-2] in theirs)
    if ours and start < len(theirs) and 0 < ours[-1] < theirs[start] and not start and earlier.alive(earlier.events):
        return False  # a new run with the same addresses: it began later, and with nothing allocated
    return 2 * len(one & other) >= min(len(one), len(other))
