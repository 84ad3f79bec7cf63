"""The program's source, as text and as code."""

import linecache
import os
import sys
import traceback
import warnings
from dataclasses import replace
from functools import cached_property
from types import CodeType, FunctionType

from letgo._capture import _heap
from letgo._capture.labels import OWN_FOLDER
from letgo._capture.vocabulary import MAX_SOURCE_BYTES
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
        running = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())] if self._live else []
        tops = (*self._functions, *running)
        files = {top.co_filename for top in tops if type(top.co_filename) is str}
        own = {file for file in files if not library_of(file) and not file.startswith(OWN_FOLDER)}
        mine = (top for top in tops if type(top.co_filename) is str and top.co_filename in own)
        return list({id(code): code for top in mine for code in nested(top)}.values())

    @cached_property
    def _functions(self) -> list[CodeType]:
        return [function.__code__ for function in _heap.instances(FunctionType)] if self._live else []


def with_sources(report: Report) -> Report:
    findings = (replace(one, culprits=tuple(map(with_source, one.culprits))) for one in report.findings)
    return replace(report, findings=tuple(findings))


def with_source(culprit: Culprit) -> Culprit:
    lines = _lines(culprit.file)
    text = lines[culprit.line - 1].strip() if 0 < culprit.line <= len(lines) else ""
    return replace(culprit, source=culprit.source or (text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]}…"))


def _lines(file: str) -> list[str]:
    """A capture from elsewhere may name any path, so only Python files of ordinary size are read."""
    try:
        if file in linecache.cache or (file.endswith(".py") and 0 < os.path.getsize(file) <= MAX_SOURCE_BYTES):
            linecache.checkcache(file)  # a notebook's user edits the file, reloads it and checks again
            return linecache.getlines(file)
    except (OSError, ValueError):
        pass
    return []


def _compile(file: str) -> list[CodeType]:
    lines = _lines(file)
    try:
        with warnings.catch_warnings(action="ignore"):
            return [compile("".join(lines), file, "exec", dont_inherit=True)] if lines else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
