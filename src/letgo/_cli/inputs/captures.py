"""letgo's own captures, which state their process."""

import contextlib
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import replace

from letgo._capture.process import collector_off
from letgo._cli.inputs.kind import Batch, FileKind
from letgo._formats.capture_file import MAGIC, SUFFIX, read_capture, read_front
from letgo._model.capture import Capture
from letgo._model.errors import InputError
from letgo._model.job_state import OUTCOME
from letgo._model.report import Limit, Report
from letgo._session.job.conclusion import explain_process, reports_to_merge, unwatched_endings
from letgo._tracing.sources import with_sources

_POOL_FROM, _MAX_WORKERS = 32, 16  # processes to analyse; workers


def _reports(paths: Sequence[str], batch: Batch) -> Iterator[Report]:
    processes: dict[object, list[tuple[str, Capture]]] = defaultdict(list)
    outcomes = []
    # A pipe can be read only once.
    whole = dict(batch.load([path for path in paths if not os.path.isfile(path)], read_capture))
    whole |= {f"unwritten record {number}": record for number, record in enumerate(batch.unwritten)}
    fronts = batch.load([path for path in paths if os.path.isfile(path)], read_front)
    for number, (path, front) in enumerate((*whole.items(), *fronts), 1):
        batch.progress(f"reading capture {number:,} of {len(paths):,}")
        process, state = front.process, front.job_state
        if front.reason == OUTCOME:
            outcomes.append(front)
        else:  # a watched process learns its rank as it runs
            processes[(process.host, state.key) if state else (process.rank, process.host, process.pid)].append(
                (path, front)
            )
    groups = [sorted(files, key=lambda file: file[1].time) for files in processes.values()]
    batch.endings = unwatched_endings([files[-1][1] for files in groups], outcomes)
    explained = zip(_explain_all(groups, whole, batch), groups, strict=True)
    yield from reports_to_merge([(report, files[-1][1]) for report, files in explained if report], outcomes)
    if outcomes:
        message = (
            "No Python process left a record, and no other program used CUDA. To be watched, a process must inherit "
            "PYTHONPATH, run without -E, -I or -S, and either take steps or reach its exit with a framework imported."
        )
        limits = (Limit("nothing_watched", message, inconclusive=True), *outcomes[0].limits)
        batch.unwatched = Report(subject="the command", limits=limits)


def _explain_all(
    groups: Sequence[Sequence[tuple[str, Capture]]], whole: dict[str, Capture], batch: Batch
) -> list[Report | None]:
    reports = [_stored(*files[-1]) if files[-1][0] not in whole else None for files in groups]
    rest = [at for at, report in enumerate(reports) if report is None]
    jobs = [[whole.get(path, path) for path, _ in groups[at]] for at in rest]
    for number, (at, (report, refused)) in enumerate(zip(rest, _in_parallel(jobs), strict=True), 1):
        batch.progress(f"analysing process {number:,} of {len(rest):,}")
        reports[at] = report
        batch.refused += refused
    return reports


def _stored(path: str, front: Capture) -> Report | None:
    """What the process concluded while it ran."""
    with contextlib.suppress(InputError):  # reading it whole will say what is wrong
        conclusion = front.job_state and read_front(path, concluded=True).conclusion
        if conclusion:
            return with_sources(replace(conclusion, processes=(front.process,)))
    return None


def _in_parallel(jobs: list[list[str | Capture]]) -> Iterator[tuple[Report | None, list[InputError]]]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    done = 0
    if len(jobs) >= _POOL_FROM and cores > 1:
        context = multiprocessing.get_context("spawn")
        with (
            contextlib.suppress(OSError, BrokenExecutor),
            ProcessPoolExecutor(min(cores, _MAX_WORKERS), context) as pool,
        ):
            for result in pool.map(_explain, jobs, chunksize=4):
                done += 1
                yield result
    yield from map(_explain, jobs[done:])


def _explain(files: list[str | Capture]) -> tuple[Report | None, list[InputError]]:
    captures, refused = [], []
    with collector_off():
        for file in files:
            try:
                captures.append(read_capture(file) if isinstance(file, str) else file)
            except InputError as error:
                refused.append(error)
        return explain_process(captures) if captures else None, refused


CAPTURES = FileKind((SUFFIX,), MAGIC, _reports)
