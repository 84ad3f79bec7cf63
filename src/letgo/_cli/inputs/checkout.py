"""A snapshot has no source text. This takes it from the user's files, where they look like the ones that ran."""

import ast
import contextlib
import functools
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from letgo._formats.source import source_lines
from letgo._model.report import Culprit, Report

MAX_LINE = 160


def with_sources(report: Report, folders: Sequence[str], recorded: float) -> Report:
    """`recorded` is when the program ran, in seconds since the epoch."""
    read = functools.cache(lambda file: _read(file, folders, recorded))

    def sourced(culprit: Culprit) -> Culprit:
        lines, tree = read(culprit.file)
        fits = 0 < culprit.line <= len(lines) and _function_at(culprit.line, tree) == culprit.function
        text = lines[culprit.line - 1].strip() if fits else ""
        return replace(culprit, source=text) if 0 < len(text) <= MAX_LINE and text[0] != "#" else culprit

    findings = (replace(finding, culprits=tuple(map(sourced, finding.culprits))) for finding in report.findings)
    return replace(report, findings=tuple(findings))


def _read(file: str, folders: Sequence[str], recorded: float) -> tuple[list[str], ast.AST]:
    """The name may come from a stranger, and the report be posted: only torch code in the user's folders is quoted."""
    with contextlib.suppress(OSError, ValueError, SyntaxError, LookupError, RecursionError, MemoryError):
        path = Path(os.path.realpath(file))
        is_users = path.suffix == ".py" and any(path.is_relative_to(os.path.realpath(f)) for f in folders)
        if is_users and path.stat().st_mtime <= recorded:
            lines = source_lines(str(path))
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("\n".join(lines))
            if "torch" in _imports(tree):
                return lines, tree
    return [], ast.Module([], [])


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]


def _function_at(line: int, tree: ast.AST) -> str:
    scopes = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    around = [node for node in scopes if node.lineno <= line <= (node.end_lineno or 0)]
    return max(around, key=lambda node: node.lineno).name if around else "<module>"
