"""The records that `letgo peak` leaves, one for each process."""

from collections.abc import Iterator, Sequence

from letgo._cli.inputs.kind import Batch, FileKind
from letgo._formats.peak_file import MAGIC, SUFFIX, read_report
from letgo._model.report import Report
from letgo._pipeline.peak import without_helpers
from letgo._tracing.sources import with_sources


def _reports(paths: Sequence[str], batch: Batch) -> Iterator[Report]:
    return map(with_sources, without_helpers([report for _, report in batch.load(paths, read_report)]))


PEAKS = FileKind((SUFFIX,), MAGIC, _reports)
