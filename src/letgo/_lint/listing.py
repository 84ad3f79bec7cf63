"""Diagnostics as text, JSON and SARIF."""

from collections.abc import Sequence
from typing import Any

from letgo._lint.diagnostics import UNREADABLE, Diagnostic
from letgo._lint.rules import RULES
from letgo._render.json import FORMAT
from letgo._render.sarif import sarif_log, sarif_result
from letgo._render.terminal import paint


def as_text(diagnostics: Sequence[Diagnostic], files: int, excluded: int, fixed: int, colour: bool) -> str:
    lines = []
    for found in diagnostics:
        place = f"{found.file}:cell {found.cell}:{found.line}:" if found.cell else f"{found.file}:{found.line}:"
        parts = paint(place, "bold", colour), paint(found.rule, "red", colour), paint(found.message, None, colour)
        lines.append(" ".join(parts))
    unread = sum(found.rule == UNREADABLE for found in diagnostics)
    counts = {
        f"{UNREADABLE} (not checked or not fixed)": unread,
        "fixed": fixed,
        "fixable with --fix": sum(found.fixable for found in diagnostics),
        "excluded by pyproject.toml": excluded,
    }
    summary = f"{_count(len(diagnostics) - unread, 'leak pattern')} in {_count(files, 'file')}"
    summary += "".join(f"; {count} {label}" for label, count in counts.items() if count)
    return "\n".join([*lines, *([""] if lines else []), summary])


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def as_json(diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "diagnostics": [
            {"file": found.file, "line": found.line, "rule": found.rule, "message": found.message}
            | ({"cell": found.cell} if found.cell else {})
            for found in diagnostics
        ],
    }


def as_sarif(diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    described = [(UNREADABLE, "unreadable-file", "A file could not be read, parsed or written")]
    described += [(rule.code, rule.name, rule.summary) for rule in RULES]
    return sarif_log(described, map(_result, diagnostics))


def _result(found: Diagnostic) -> dict[str, Any]:
    text = f"cell {found.cell}, line {found.line}: {found.message}" if found.cell else found.message
    level = "error" if found.rule == UNREADABLE else "warning"
    return sarif_result(found.rule, level, text, found.file, found.file_line)
