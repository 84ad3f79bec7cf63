"""The section that `--letgo` adds to pytest's summary."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from letgo._model.report import Finding, Limit
from letgo._model.units import format_bytes
from letgo._render.terminal import paint, printable
from letgo._render.text import MAX_ERRORS, WIDTH, render_finding

MAX_TESTS, MAX_NOTES = 5, 10
_UNTRACED = "To find the line, mark one of these tests with `no_leaks`."

Row = tuple[Finding, Mapping[str, int]]  # and the bytes that each test left


def summary_lines(rows: Sequence[Row], known: int, limits: Sequence[Limit], full: bool, colour: bool) -> Iterator[str]:
    """`known` is the number of further causes, which are suppressed or in the baseline."""
    rows = sorted(rows, key=lambda row: (-row[0].bytes_held, row[0].fingerprint))
    errors, notes = ([row for row in rows if row[0].severity == level] for level in ("error", "note"))
    shown = errors + notes if full else errors[:MAX_ERRORS] + notes[:MAX_NOTES]
    for finding, tests in shown:
        whole = full or finding.severity == "error"
        brief = replace(finding, path=(), expression="", fix="", culprits=finding.culprits[:1])
        if finding.severity == "error" and not finding.culprits:
            finding = replace(finding, details=(*finding.details, _UNTRACED))
        lines = render_finding(finding if whole else brief, colour).splitlines()
        yield from lines if whole else filter(None, lines)
        yield from (*_tests(tests, full), "")
    if rest := len(rows) - len(shown):
        yield from (f"{_count(rest, 'smaller finding')} not shown; -v lists all.", "")
    for limit in limits:
        yield from textwrap.wrap(f"Limit: {printable(limit.message)}", WIDTH, subsequent_indent=" " * 7)
    besides = f", besides {known:,} known" if known else ""
    if errors:
        struck = _count(len({test for _, tests in errors for test in tests}), "test")
        yield f"{paint('FAIL', 'red', colour)}  {_count(len(errors), 'leak')} in {struck}{besides}"
    elif any(limit.inconclusive for limit in limits):
        yield f"{paint('INCONCLUSIVE', 'yellow', colour)}  not every test was watched"
    else:
        yield f"{paint('PASS', 'green', colour)}  no leak{besides}"


def _tests(tests: Mapping[str, int], full: bool) -> Iterator[str]:
    largest = sorted(tests.items(), key=lambda pair: (-pair[1], pair[0]))
    shown = largest if full else largest[:MAX_TESTS]
    yield f"  Left by {_count(len(tests), 'test')}:"
    for test, size in shown:
        yield f"  {format_bytes(size):>11}  {printable(test)}"
    if rest := largest[len(shown) :]:
        yield f"  {format_bytes(sum(size for _, size in rest)):>11}  {len(rest):,} more; -v lists all"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
