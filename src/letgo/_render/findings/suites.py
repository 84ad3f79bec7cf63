"""What a test run adds to a finding: the tests that met it, and how it exceeds the baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from letgo._model.places import short_path
from letgo._model.report import Culprit, Finding
from letgo._model.units import format_bytes

Sizes = tuple[int, int]  # in the baseline, and now


def left_by(finding: Finding, tests: Iterable[tuple[str, int]]) -> Finding:
    return _with_details(finding, *(f"{test} left {format_bytes(size)}." for test, size in tests))


def found_in(finding: Finding, test: str) -> Finding:
    return _with_details(finding, f"Found in {test}.")


def over_baseline(finding: Finding, each: Sizes | None, total: Sizes | None, lines: Sequence[Culprit]) -> Finding:
    """`each` and `total` are given if they have grown too much. The baseline lacks the `lines`."""
    sentences = []
    if sizes := each or total:
        (then, now), who = map(format_bytes, sizes), "a test" if each else "all tests"
        sentences.append(f"The baseline has this leak at {then} for {who}, and it is now {now}.")
    for line in lines:
        place = f"{short_path(line.file)}:{line.line}"
        sentences.append(f"The baseline has this leak, but not this line that adds to it: {place}  {line.source}")
    return _with_details(finding, *sentences, "If that is meant, run with --letgo-update-baseline.")


def for_summary(finding: Finding, full: bool) -> Finding:
    """An error is shown whole, and a note only if `full`."""
    if finding.severity == "note":
        return finding if full else replace(finding, path=(), expression="", fix="", culprits=finding.culprits[:1])
    if finding.culprits:
        return finding
    return _with_details(finding, "To find the line, mark one of these tests with `no_leaks`.")


def _with_details(finding: Finding, *sentences: str) -> Finding:
    return replace(finding, details=(*finding.details, *sentences))
