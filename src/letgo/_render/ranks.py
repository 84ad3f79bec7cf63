"""The words for a report that merges several processes."""

from collections.abc import Collection, Sequence

from letgo._model.ranks import format_ranks
from letgo._model.report import Limit, Process
from letgo._model.units import format_bytes


def subject(processes: int, ranks: int, reports: int) -> str:
    """A process may leave both captures and a ledger, and a rank may have several processes."""
    if processes > ranks:
        return f"{processes:,} processes"
    if ranks > 1:
        return f"{ranks:,} ranks"
    return "1 process" if processes else f"{reports:,} reports"


def spread(ranks: Sequence[int], all_ranks: set[int]) -> tuple[str, ...]:
    if 2 * len(ranks) <= len(all_ranks):
        return (f"Only {format_ranks(ranks)} of {len(all_ranks):,}: look at what differs there.",)
    others = sorted(all_ranks.difference(ranks))
    return (f"Not on {format_ranks(others)}.",) if others else ()


def whose_figures(rank: int, size: int, is_median: bool) -> str:
    """`size` is the median rank's, or else the least."""
    other = "the median rank has" if is_median else "the least on any is"
    return f"These figures are rank {rank}'s; {other} {format_bytes(size)}."


def on_ranks(limit: Limit, ranks: set[int], all_ranks: set[int], example: int | None = None) -> Limit:
    """`example` is the rank whose figures stand for those of the others."""
    where = "" if ranks == all_ranks else f"On {format_ranks(sorted(ranks))}: "
    whose = "" if example is None else f" (The figures are rank {example}'s.)"
    return Limit(limit.code, where + limit.message + whose, limit.inconclusive)


def missing_ranks(absent: Sequence[int], inconclusive: bool) -> Limit:
    message = f"Nothing could be read for {format_ranks(absent)}. Copy each host's files into one folder."
    return Limit("missing_ranks", message, inconclusive)


def earlier_runs(jobs: Sequence[str]) -> Limit:
    message = (
        f"This is the latest run. {len(jobs):,} earlier one{'s were' if jobs[1:] else ' was'} left out: "
        f"to read one, name its folder or its files, such as {jobs[0]}-*."
    )
    return Limit("earlier_runs", message)


def numbered(processes: Collection[Process]) -> Limit:
    names = ", ".join(f"{process.rank} is pid {process.pid} on {process.host}" for process in processes)
    return Limit("numbered", f"Processes with no rank were numbered: {names}.")
