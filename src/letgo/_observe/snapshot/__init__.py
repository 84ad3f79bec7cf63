"""PyTorch memory snapshots to a Report."""

from collections.abc import Sequence

from letgo._model.exhibits import Exhibits
from letgo._model.history import History, Snapshot
from letgo._model.report import Limit, Process, Report, ranked
from letgo._observe.snapshot.device import TOO_LITTLE, examine
from letgo._observe.snapshot.difference import same_process, with_difference
from letgo._observe.snapshot.trace import Trace
from letgo._observe.snapshot.verdicts import told_apart

__all__ = ["analyze", "by_process"]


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


def analyze(snapshots: Sequence[Snapshot]) -> Report:
    """One process's snapshots, oldest first. The report calls it rank 0."""
    reports = [_device_report(history, snapshots[:-1]) for history in snapshots[-1].histories]
    limits = list(dict.fromkeys(limit for report in reports for limit in report.limits))
    if not reports:
        message = "The snapshot is empty: that process had not used a GPU, or uses the cudaMallocAsync backend."
        limits.append(Limit("empty_snapshot", message, inconclusive=True))
    elif any(not any(limit.code in TOO_LITTLE for limit in report.limits) for report in reports):
        # A process often touches a second device once, which says nothing against the one that it works on.
        limits = [limit for limit in limits if limit.code not in TOO_LITTLE]
    steps = next((report.subject for report in reports if report.subject), "")
    files = f"{len(snapshots)} snapshots" if snapshots[1:] else "a snapshot"
    account = {device: line for report in reports for device, line in report.account.items()}
    return Report(
        ranked(told_apart([finding for report in reports for finding in report.findings])),
        account,
        (Process(),),
        tuple(limits),
        f"{steps} of {files}" if steps else files,
        Exhibits(
            tuple(timeline for report in reports for timeline in report.exhibits.timelines),
            tuple(segment for report in reports for segment in report.exhibits.segments),
            tuple(breakdown for report in reports for breakdown in report.exhibits.breakdowns),
        ),
    )


def _device_report(history: History, earlier: Sequence[Snapshot]) -> Report:
    trace = Trace(history)
    before = [Trace(other) for snapshot in earlier for other in snapshot.histories if other.device == history.device]
    return with_difference(examine(trace), [*before, trace]) if before else examine(trace)


def _continues(earlier: Snapshot, later: Snapshot) -> bool:
    return any(a.device == b.device and same_process(a, b) for a in earlier.histories for b in later.histories)
