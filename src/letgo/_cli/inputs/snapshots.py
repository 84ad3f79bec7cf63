"""PyTorch memory snapshots. One states neither its process nor its rank, so the file names have to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from letgo._cli.inputs.checkout import with_sources
from letgo._cli.inputs.kind import Batch, FileKind
from letgo._formats import snapshot
from letgo._model.report import Report
from letgo._observe.snapshot.processes import by_process
from letgo._pipeline.ranks import with_rank
from letgo._pipeline.snapshots import analyze_snapshots

_RANK = re.compile(r"(?<!local)(?<!local[_-])(?<!lora[_-])(?<![tpde]p[_-])rank[_=-]?(\d{1,6})(?!\d)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,6})\D*$")


def _reports(paths: Sequence[str], batch: Batch) -> Iterator[Report]:
    by_rank = defaultdict(list)
    for path in paths:
        by_rank[_stated_rank(path)].append(path)
    unnamed = by_rank.pop(None, [])
    for rank, files in by_rank.items():
        yield from (with_rank(report, rank or 0) for _, report in _processes(files, batch))
    processes = list(_processes(unnamed, batch))
    numbers = [_last_number(path) for path, _ in processes]
    # snapshot_0 and snapshot_1 are ranks, if they are different processes. A pid or a date is not.
    plausible = {n for n in numbers if n is not None and n < 2 * len(unnamed) and n not in by_rank}
    free = (rank for rank in count() if rank not in by_rank)
    for number, (_, report) in zip(numbers, processes, strict=True):
        yield with_rank(report, number or 0 if len(plausible) == len(numbers) > 1 else next(free))


def _processes(paths: Sequence[str], batch: Batch) -> Iterator[tuple[str, Report]]:
    loaded = list(batch.load(paths, lambda path: snapshot.load(path, batch.progress)))
    for group in by_process([content for _, content in loaded]):
        path = loaded[group[-1]][0]
        batch.progress(f"analysing {os.path.basename(path)}")
        report = analyze_snapshots([loaded[index][1] for index in group])
        yield path, with_sources(report, [os.curdir, os.path.dirname(path)], loaded[group[-1]][1].time / 1e6)


def _stated_rank(path: str) -> int | None:
    """From the file's name, or its folder's."""
    for part in reversed(os.path.abspath(path).split(os.sep)[-2:]):
        if match := _RANK.search(part):
            return int(match[1])
    return None


def _last_number(path: str) -> int | None:
    match = _LAST_NUMBER.search(os.path.basename(path))
    return int(match[1]) if match else None


SNAPSHOTS = FileKind((".pickle", ".pkl", ".pickle.gz", ".pkl.gz"), b"", _reports)
