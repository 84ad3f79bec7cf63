"""Runs the rules on one file, and makes the fixes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from letgo._edits.changes import Change, save
from letgo._edits.sources import Unreadable, parse, read_source
from letgo._edits.splices import Awkward, Layout, spliced
from letgo._lint.diagnostics import UNREADABLE, Diagnostic, Hit, Rule
from letgo._lint.fixes import release_splices
from letgo._lint.noqa import Noqa
from letgo._lint.notebooks import read_notebook
from letgo._lint.scopes import Module


@dataclass(frozen=True)
class Outcome:
    diagnostics: list[Diagnostic]
    fixed: int = 0
    diff: bytes = b""


def lint_file(path: str, rules: Sequence[Rule], fix: bool = False, diff: bool = False) -> Outcome:
    try:
        return _lint_notebook(path, rules) if path.lower().endswith(".ipynb") else _lint_source(path, rules, fix, diff)
    except Unreadable as problem:
        return Outcome([unreadable(path, problem)])
    except RecursionError:
        return Outcome([unreadable(path, Unreadable("cannot check: nested too deeply"))])


def unreadable(path: str, problem: Unreadable, file_line: int = 0) -> Diagnostic:
    return Diagnostic(path, problem.cell, problem.line, UNREADABLE, str(problem), file_line or problem.line)


def find_hits(lines: list[str], rules: Sequence[Rule], interactive: bool = False) -> list[tuple[Rule, Hit]]:
    module = Module(parse("".join(lines)), lines, interactive)
    found: dict[tuple[int, str], tuple[Rule, Hit]] = {}
    for rule in rules:
        for hit in rule.find(module):
            found.setdefault((hit.line, rule.code), (rule, hit))
    if not found:
        return []
    noqa = Noqa(lines)
    return [(rule, hit) for _, (rule, hit) in sorted(found.items()) if not noqa.covers(hit.node, rule.code)]


def _lint_notebook(path: str, rules: Sequence[Rule]) -> Outcome:
    notebook = read_notebook(path)
    found = [unreadable(path, bad, notebook.stored_line(bad.cell, bad.line)) for bad in notebook.problems]
    for rule, hit in find_hits(notebook.lines, rules, interactive=True):
        cell, line = notebook.places[hit.line - 1]
        found.append(Diagnostic(path, cell, line, rule.code, hit.message, notebook.stored_line(cell, line)))
    return Outcome(sorted(found))


def _lint_source(path: str, rules: Sequence[Rule], fix: bool, diff: bool) -> Outcome:
    source = read_source(path)
    hits = find_hits(source.lines, rules)
    lines, left = _mend(source.lines, hits, rules) if fix or diff else (source.lines, hits)
    change, problems, patch = Change(path, source, lines), [], b""
    try:
        if len(left) < len(hits) and diff:
            patch = change.diff(os.path.relpath(path))
        elif len(left) < len(hits):
            save(change)
            return Outcome(_diagnostics(path, lines, left), len(hits) - len(left))
    except Unreadable as problem:
        problems.append(unreadable(path, Unreadable(f"not fixed: {problem}")))
    return Outcome(problems + _diagnostics(path, source.lines, hits), diff=patch)


def _diagnostics(path: str, lines: list[str], hits: list[tuple[Rule, Hit]]) -> list[Diagnostic]:
    return [
        Diagnostic(path, 0, hit.line, rule.code, hit.message, hit.line, bool(_mended(hit, lines))) for rule, hit in hits
    ]


def _mended(hit: Hit, lines: list[str]) -> list[str] | None:
    try:
        return spliced(lines, release_splices(hit.fix, Layout(lines))) if hit.fix else None
    except Awkward:
        return None


def _mend(
    lines: list[str], hits: list[tuple[Rule, Hit]], rules: Sequence[Rule]
) -> tuple[list[str], list[tuple[Rule, Hit]]]:
    """One fix at a time, each kept only if the file then has fewer hits."""
    while True:
        for new in filter(None, (_mended(hit, lines) for _, hit in hits)):
            if len(left := find_hits(new, rules)) < len(hits):
                lines, hits = new, left
                break
        else:
            return lines, hits
