"""letgo's own captures, which state their process."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from letgo._cli.inputs.kind import Batch, FileKind
from letgo._formats.capture_file import MAGIC, SUFFIX, read_capture
from letgo._model.report import Report
from letgo._watch.explain import explain


def _reports(paths: Sequence[str], batch: Batch) -> Iterator[Report]:
    processes = defaultdict(list)
    for number, (_, capture) in enumerate(batch.load(paths, read_capture), 1):
        batch.progress(f"reading capture {number:,} of {len(paths):,}")
        processes[capture.process.rank, capture.process.host, capture.process.pid].append(capture)
    for number, captures in enumerate(processes.values(), 1):
        batch.progress(f"analysing process {number:,} of {len(processes):,}")
        yield explain(sorted(captures, key=lambda capture: capture.time))


CAPTURES = FileKind((SUFFIX,), MAGIC, _reports)
