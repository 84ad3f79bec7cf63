"""Each file in forms/ has near misses beside the patterns. A comment with a code marks each line to report."""

import re
from pathlib import Path

import pytest

from letgo._lint.linter import lint_file
from letgo._lint.rules import RULES


@pytest.mark.parametrize("file", sorted(Path(__file__).with_name("forms").iterdir()), ids=lambda file: file.stem)
def test_exactly_the_marked_lines_are_reported(file):
    lines = file.read_text().splitlines()
    marked = {(n, code, line) for n, line in enumerate(lines, 1) for code in re.findall(r"# (LG\d+)$", line)}
    assert marked
    found = lint_file(str(file), RULES).diagnostics
    assert {(one.line, one.rule, lines[one.line - 1]) for one in found} == marked
