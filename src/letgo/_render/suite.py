"""The words of a suite's result: pytest's summary, the report file, and the failures for JUnit."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from letgo._model.report import Finding, Limit, Report, ranked
from letgo._model.units import format_bytes
from letgo._render.findings.suites import for_summary, found_in, left_by
from letgo._render.terminal import paint, printable
from letgo._render.text import MAX_ERRORS, WIDTH, render_finding

MAX_TESTS, MAX_NOTES = 5, 10
_UNWATCHED = "No test was checked. Run with --letgo, or use `no_leaks` or `letgo_scope`."


class Row(NamedTuple):
    finding: Finding
    known: bool  # it is suppressed, or in the baseline
    tests: Mapping[str, int]  # the bytes that each test left


def suite_report(
    rows: Sequence[Row],
    checks: Sequence[tuple[str, Report]],
    limits: Sequence[Limit],
    stale: Sequence[str],
    tests: int,
    watched: bool,
) -> Report:
    """All that the run has found. `checks` are the reports of `no_leaks` and `letgo_scope`, each with its test."""
    findings, limits = [left_by(finding, _largest(sizes)) for finding, _, sizes in rows], list(limits)
    for test, report in checks:
        findings += (found_in(one, test) for one in report.findings)
        limits += (replace(one, message=f"{test}: {one.message}") if one.inconclusive else one for one in report.limits)
    limits += (Limit("stale_entry", line) for line in stale)
    if not watched and not checks:
        limits.append(Limit("nothing_checked", _UNWATCHED, inconclusive=True))
    subject = _count(tests if watched else len(dict(checks)), "test")
    return Report(ranked(findings), limits=tuple(dict.fromkeys(limits)), subject=subject)


def failures_of(rows: Sequence[Row], limits: Sequence[Limit]) -> dict[str, str]:
    """What fails the run, besides tests: the text of each, under a name that is the same in every run."""
    failures = {limit.code: printable(limit.message) for limit in limits if limit.inconclusive}
    for finding, _, tests in rows:
        if finding.severity == "error":
            failures[f"leak[{finding.fingerprint}]"] = "\n".join([render_finding(finding), *_tests(tests, True)])
    return failures


def stale_lines(
    leaks: Sequence[str], baseline: str, suppressions: Sequence[str], settings: str, cut_short: int
) -> list[str]:
    """`cut_short` counts the tests that were skipped or failed, and so may not have come to their leak."""
    where = f"no test that passed met it ({cut_short:,} skipped or failed)" if cut_short else "no test met it"
    lines = [f"Stale in {baseline}, {where}: {leak}" for leak in leaks]
    return [*map(printable, lines), *(printable(f"Stale in {settings}, {where}: {entry}") for entry in suppressions)]


def summary_lines(rows: Sequence[Row], limits: Sequence[Limit], full: bool, colour: bool) -> Iterator[str]:
    known = sum(row.known for row in rows)
    rows = sorted((row for row in rows if not row.known), key=lambda row: (-row[0].bytes_held, row[0].fingerprint))
    errors, notes = ([row for row in rows if row[0].severity == level] for level in ("error", "note"))
    shown = errors + notes if full else errors[:MAX_ERRORS] + notes[:MAX_NOTES]
    for finding, _, tests in shown:
        whole = full or finding.severity == "error"
        lines = render_finding(for_summary(finding, full), colour).splitlines()
        yield from lines if whole else filter(None, lines)
        yield from (*_tests(tests, full), "")
    if rest := len(rows) - len(shown):
        yield from (f"{_count(rest, 'smaller finding')} not shown; -v lists all.", "")
    for limit in limits:
        yield from textwrap.wrap(f"Limit: {printable(limit.message)}", WIDTH, subsequent_indent=" " * 7)
    besides = f", besides {known:,} known" if known else ""
    if errors:
        struck = _count(len({test for row in errors for test in row.tests}), "test")
        yield f"{paint('FAIL', 'red', colour)}  {_count(len(errors), 'leak')} in {struck}{besides}"
    elif any(limit.inconclusive for limit in limits):
        yield f"{paint('INCONCLUSIVE', 'yellow', colour)}  not every test was watched"
    else:
        yield f"{paint('PASS', 'green', colour)}  no leak{besides}"


def _tests(tests: Mapping[str, int], full: bool) -> Iterator[str]:
    largest = _largest(tests)
    shown = largest if full else largest[:MAX_TESTS]
    yield f"  Left by {_count(len(tests), 'test')}:"
    for test, size in shown:
        yield f"  {format_bytes(size):>11}  {printable(test)}"
    if rest := largest[len(shown) :]:
        yield f"  {format_bytes(sum(size for _, size in rest)):>11}  {len(rest):,} more; -v lists all"


def _largest(tests: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(tests.items(), key=lambda pair: (-pair[1], pair[0]))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
