"""Diagnostics as text, JSON and SARIF."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from letgo._lint.diagnostics import UNREADABLE, Diagnostic
from letgo._lint.rules import RULES
from letgo._model.version import __version__
from letgo._render.json import FORMAT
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
    driver = {
        "name": "letgo",
        "version": __version__,
        "rules": [{"id": code, "name": name, "shortDescription": {"text": text}} for code, name, text in described],
    }
    return {"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": list(map(_result, diagnostics))}]}


def _result(found: Diagnostic) -> dict[str, Any]:
    text = f"cell {found.cell}, line {found.line}: {found.message}" if found.cell else found.message
    place = {"artifactLocation": {"uri": _uri(found.file)}, "region": {"startLine": found.file_line}}
    return {
        "ruleId": found.rule,
        "level": "error" if found.rule == UNREADABLE else "warning",
        "message": {"text": text},
        "locations": [{"physicalLocation": place}],
    }


def _uri(file: str) -> str:
    """Relative where it can be, since code scanning services match paths against the checkout."""
    path = Path(os.path.abspath(file))
    if path.is_relative_to(Path.cwd()):
        return quote(os.fsencode(path.relative_to(Path.cwd()).as_posix()))
    return path.as_uri()
