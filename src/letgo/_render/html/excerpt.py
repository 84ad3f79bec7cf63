"""The source around a culprit. File names may come from someone else's snapshot, so they are not trusted."""

import contextlib
import io
import keyword
import os
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from letgo._formats.source import source_lines
from letgo._model.report import Culprit
from letgo._model.units import MIB

MAX_TOTAL = 64 * MIB
CONTEXT, MAX_COLUMNS, MAX_LOOKBACK = 3, 200, 300
_DEFINITION = re.compile(r"\s*(?:async def|def|class) \w+ ?[(:\[]")
_STYLES = {"STRING": "string", "FSTRING_MIDDLE": "string", "COMMENT": "comment", "NUMBER": "number"}

Piece = tuple[str, str]  # text, and its style or ""


@dataclass(frozen=True)
class SourceLine:
    number: int
    pieces: tuple[Piece, ...]
    blamed: bool


class Sources:
    """The files of one page, each read at most once."""

    def __init__(self) -> None:
        self._files: dict[str, list[str]] = {}
        self._budget = MAX_TOTAL

    def excerpt(self, culprit: Culprit, context: int = CONTEXT) -> tuple[SourceLine, ...]:
        """The lines around the culprit if the file still has its line, or else that line as it was recorded."""
        recorded = culprit.source.strip()
        if not recorded:
            return ()
        lines, index = self._lines(culprit.file), culprit.line - 1
        if not (0 <= index < len(lines) and lines[index].strip() == recorded):
            return (SourceLine(culprit.line, _shortened(_highlighted([recorded[: 10 * MAX_COLUMNS]])[0]), True),)
        shown = [i for i in range(max(index - context, 0), min(index + context + 1, len(lines))) if lines[i].strip()]
        # Two blank lines end a definition, and what lies beyond them is about something else.
        breaks = [(before, after) for before, after in pairwise(shown) if after - before > 2]
        first = max((after for _, after in breaks if after <= index), default=shown[0])
        last = min((before for before, _ in breaks if before >= index), default=shown[-1])
        start = _statement_before(lines, first)
        text = [line.expandtabs(4)[: 10 * MAX_COLUMNS] for line in lines[start : last + 1]]
        window = text[first - start :]
        margin = min((_indent(line) for line in window if line.strip()), default=0)
        rows = zip(window, _highlighted(text)[first - start :], strict=True)
        return tuple(
            SourceLine(i + 1, _shortened([(" " * (_indent(line) - margin), ""), *pieces]), i == index)
            for i, (line, pieces) in enumerate(rows, first)
        )

    def _lines(self, file: str) -> list[str]:
        if file not in self._files:
            lines = source_lines(file) if self._budget > 0 and _is_python(file) else []
            self._budget -= len("\n".join(lines))
            self._files[file] = lines if self._budget >= 0 else []
        return self._files[file]


def _is_python(file: str) -> bool:
    # On Windows, merely looking at //host/share would contact that host.
    if not file.endswith(".py") or (os.name == "nt" and file.replace("\\", "/").startswith("//")):
        return False
    try:
        return os.path.realpath(file).endswith(".py")
    except (OSError, ValueError):
        return False


def _statement_before(lines: Sequence[str], index: int) -> int:
    """A line from which to tokenise, so that an excerpt that starts in a docstring is coloured as one."""
    nearby = range(index, max(index - MAX_LOOKBACK, -1), -1)
    return next((i for i in nearby if i == 0 or _DEFINITION.match(lines[i])), index)


def _indent(line: str) -> int:
    return len(line.rstrip()) - len(line.strip())


def _highlighted(lines: Sequence[str]) -> list[tuple[Piece, ...]]:
    """Each line in styled pieces, without its indentation: a stretch of a file need not be validly indented."""
    bare = [line.strip() for line in lines]
    pieces: list[list[Piece]] = [[] for _ in bare]
    done = [0] * len(bare)
    with warnings.catch_warnings(action="ignore"):  # the tokeniser warns about odd escapes
        stretches = list(_stretches(bare))
    for row, begin, end, style in stretches:
        if begin >= done[row]:
            pieces[row] += [(bare[row][done[row] : begin], ""), (bare[row][begin:end], style)]
            done[row] = max(begin, end)
    return [(*pieces[row], (line[done[row] :], "")) for row, line in enumerate(bare)]


def _stretches(lines: Sequence[str]) -> Iterator[tuple[int, int, int, str]]:
    with contextlib.suppress(tokenize.TokenError, SyntaxError, ValueError, SystemError):  # the rest stays plain
        for token in tokenize.generate_tokens(io.StringIO("\n".join(lines) + "\n").readline):
            style = "keyword" if keyword.iskeyword(token.string) else ""
            if style := _STYLES.get(tokenize.tok_name[token.type], style):
                (first, begin), (last, end) = token.start, token.end
                for row in range(first, min(last, len(lines)) + 1):
                    yield row - 1, begin if row == first else 0, end if row == last else len(lines[row - 1]), style


def _shortened(pieces: Sequence[Piece]) -> tuple[Piece, ...]:
    kept: list[Piece] = []
    room = MAX_COLUMNS
    for text, style in pieces:
        if len(text) > room:
            return (*kept, (text[:room] + "…", style))
        kept += [(text, style)] if text else []
        room -= len(text)
    return tuple(kept)
