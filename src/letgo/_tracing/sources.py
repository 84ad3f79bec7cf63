"""The program's source, as text and as code."""

import ast
import os
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from types import CodeType
from typing import Any

from letgo._capture import _heap
from letgo._capture.labels import loaded
from letgo._capture.stacks import read_stacks
from letgo._formats.source import source_lines
from letgo._model.places import library_of
from letgo._model.report import Culprit, Report
from letgo._tracing.bytecode import nested

_MAX_LINE = 160


class Sources:
    def __init__(self, live: bool) -> None:
        """`live` says that the findings are about this process, whose functions can stand in for a missing file."""
        self._live = live
        self._codes: dict[str, list[CodeType]] = {}

    def codes_in(self, file: str) -> list[CodeType]:
        if file not in self._codes:
            tops = _compile(file) or [code for code in self._functions if str.__eq__(file, code.co_filename)]
            self._codes[file] = list({id(code): code for top in tops for code in nested(top)}.values())
        return self._codes[file]

    @cached_property
    def users_codes(self) -> list[CodeType]:
        """Of the functions and running frames that are in no library."""
        running = [call.code for stack in read_stacks().values() for call in stack] if self._live else []
        tops = (*self._functions, *running)
        files = {top.co_filename for top in tops if type(top.co_filename) is str}
        own = {file for file in files if not library_of(file)}
        mine = (top for top in tops if type(top.co_filename) is str and top.co_filename in own)
        return list({id(code): code for top in mine for code in nested(top)}.values())

    @cached_property
    def _functions(self) -> list[CodeType]:
        return _heap.function_codes() if self._live else []


def with_sources(report: Report) -> Report:
    findings = (replace(one, culprits=tuple(map(with_source, one.culprits))) for one in report.findings)
    peaks = (replace(one, source=with_source(Culprit(*one.at, "observed")).source) for one in report.peaks)
    return replace(report, findings=tuple(findings), peaks=tuple(peaks))


def with_source(culprit: Culprit) -> Culprit:
    lines = _lines(culprit.file)
    text = lines[culprit.line - 1].strip() if 0 < culprit.line <= len(lines) else ""
    return replace(culprit, source=culprit.source or (text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]}…"))


def source_as_run(file: str, began: float) -> str:
    """Its text, unless it has been edited since the process began."""
    with suppress(OSError, ValueError):
        if 0 < began < os.stat(file).st_mtime:
            return ""
    return "\n".join(_lines(file))


def _lines(file: str) -> list[str]:
    """A capture from elsewhere may name any path, so only files that are known to be Python are read."""
    entry = loaded("linecache").get("cache", {}).get(file, ())
    if len(entry) == 4 and entry[1] is None:  # source with no file, such as a notebook's cell
        return [line.rstrip("\n") for line in entry[2]]
    return source_lines(file) if entry or file.endswith(".py") else []


def parse(file: str) -> ast.Module | None:
    return next(iter(_compile(file, ast.PyCF_ONLY_AST)), None)


def _compile(file: str, flags: int = 0) -> list[Any]:
    lines = _lines(file)
    # catch_warnings would silence the program's other threads too, and undo the filters that they add meanwhile.
    filters = loaded("warnings").get("filters", warnings.filters)
    quiet = "ignore", None, Warning, re.compile(re.escape(file.removesuffix(".py"))), 0
    filters.insert(0, quiet)
    try:
        return [compile("\n".join(lines), file, "exec", flags, dont_inherit=True)] if lines else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    finally:
        if quiet in filters:
            filters.remove(quiet)
