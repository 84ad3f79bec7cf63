"""The CUDA ledger's files, one for each process that is not Python."""

from collections.abc import Iterator, Sequence

from letgo._cli.inputs.kind import Batch, FileKind
from letgo._formats.ledger import MAGIC, SUFFIX
from letgo._launch.injection import ledger_report
from letgo._model.report import Report


def _reports(paths: Sequence[str], batch: Batch) -> Iterator[Report]:
    for number, (_, report) in enumerate(batch.load(paths, ledger_report), 1):
        batch.progress(f"reading ledger {number:,} of {len(paths):,}")
        yield report


LEDGERS = FileKind((SUFFIX,), MAGIC, _reports)
