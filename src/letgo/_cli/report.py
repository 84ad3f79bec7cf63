"""letgo report: reads files from one process or many, and gives one answer."""

import argparse
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from letgo._cli.inputs.captures import CAPTURES
from letgo._cli.inputs.finding import find_files
from letgo._cli.inputs.kind import Batch, FileKind
from letgo._cli.inputs.ledgers import LEDGERS
from letgo._cli.inputs.peaks import PEAKS
from letgo._cli.inputs.snapshots import SNAPSHOTS
from letgo._cli.output import add_output_options, emit_report, protect_inputs
from letgo._model.capture import Capture
from letgo._model.errors import ForeignFileError, InputError
from letgo._model.report import Report
from letgo._pipeline.analysis import suppress
from letgo._pipeline.ranks import merge
from letgo._render.terminal import Progress
from letgo._session.project import project_suppressions

# To read another kind of file, add its FileKind here. Snapshots come last, since they start with no magic.
KINDS = (CAPTURES, PEAKS, LEDGERS, SNAPSHOTS)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a capture, CUDA ledger, PyTorch snapshot or folder")
    add_output_options(parser)


def execute(args: argparse.Namespace) -> int:
    files = find_files(args.paths, KINDS)
    protect_inputs(args.output, (path for paths in files.values() for path in paths))
    return emit_report(report_on(files, frozenset(args.paths), any(map(os.path.isdir, args.paths))), args)


def report_on(
    files: Mapping[FileKind, Sequence[str]], named: frozenset[str], whole_job: bool, unwritten: Sequence[Capture] = ()
) -> Report:
    with Progress() as progress:
        batch = Batch(named, progress, unwritten)
        files = {CAPTURES: (), **files}
        reports = [report for kind, paths in files.items() for report in kind.reports(paths, batch)]
        if not reports and batch.unwatched:
            reports = [batch.unwatched]
        if not reports:
            first = min(batch.refused, key=lambda error: isinstance(error, ForeignFileError))
            others = len(batch.refused) - 1
            raise (
                InputError(f"{first}; nor could the {others:,} other file{'s' * (others > 1)} be read")
                if others
                else first
            )
        report = suppress(merge(reports, whole_job), project_suppressions())
    return replace(report, limits=(*batch.limits(), *report.limits))
