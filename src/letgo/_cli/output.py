"""The options and exit statuses that all commands share."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from letgo._formats.atomic import write_atomically
from letgo._model.errors import InputError
from letgo._model.report import Report
from letgo._render.formats import format_of, render
from letgo._render.terminal import Style, is_terminal, paint, wants_colour

STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
_REPORT_FORMATS = "text", "json", "html", "sarif"


def add_output_options(parser: argparse.ArgumentParser, formats: Sequence[str] = _REPORT_FORMATS) -> None:
    parser.add_argument("--format", choices=formats, help="default: what the suffix of --output says, or text")
    parser.add_argument("--output", metavar="FILE", type=_writable, help="write the result here")
    parser.set_defaults(formats=formats)


def chosen_format(args: argparse.Namespace) -> str:
    chosen: str = args.format or format_of(args.output or "")
    if chosen not in args.formats:
        raise InputError(
            f"the name of --output asks for {chosen}, which this command cannot write; "
            f"rename it, or add --format {'|'.join(args.formats)}"
        )
    return chosen


def protect_inputs(output: str | None, inputs: Iterable[str | os.PathLike[str]]) -> None:
    if output and os.path.realpath(output) in map(os.path.realpath, inputs):
        raise InputError(f"--output would overwrite {output}, which is an input")


def emit_report(report: Report, args: argparse.Namespace, stream: TextIO | None = None) -> int:
    """Write the report as the options ask, and return its exit status."""
    stream = stream or sys.stdout
    text = render(report, args.format, colour=not args.output and wants_colour(stream))
    emit(text, args.output, stream)
    return STATUS[report.verdict]


def emit(text: str, output: str | None, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if output is None:
        encoding = stream.encoding or "utf-8"
        if not encoding.lower().startswith("utf"):
            text = text.translate(str.maketrans("├└─▶◀", "+`-><"))
        with contextlib.suppress(BrokenPipeError):
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
        return
    try:
        write_atomically(output, f"{text}\n".encode(errors="backslashreplace"))
    except OSError as error:
        emit(text, None, stream)  # it may have taken an hour to make
        raise InputError(f"cannot write {output}: {error.strerror}") from None


def emit_diff(diff: bytes) -> None:
    """Byte for byte, except on a terminal, which the user's source must not drive."""
    if is_terminal(sys.stdout):
        styles: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}
        lines = (line.decode(errors="backslashreplace").expandtabs() for line in diff.splitlines())
        diff = "".join(f"{paint(line, styles.get(line[:1]), wants_colour(sys.stdout))}\n" for line in lines).encode()
    if diff:
        with contextlib.suppress(BrokenPipeError):
            sys.stdout.buffer.write(diff)
            sys.stdout.buffer.flush()


def _writable(path: str) -> str:
    """Refuse before the work starts. The path is made absolute because the program may change directory."""
    path = os.path.abspath(path)
    if os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"{path} is a folder")
    if not os.path.isdir(os.path.dirname(path)):
        raise argparse.ArgumentTypeError(f"no such folder: {os.path.dirname(path)}")
    return path
