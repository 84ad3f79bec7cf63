"""An edit is a set of splices. They touch only their own characters, so comments and line ends stay as they are."""

import ast
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from letgo._edits.sources import Unreadable, compiles, parse, split_lines


class Splice(NamedTuple):
    """Replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


class Awkward(Exception):
    """The file's layout does not allow the edit."""


def spliced(lines: Sequence[str], splices: Iterable[Splice]) -> list[str]:
    """Insertions at one place keep their order."""
    text, parts, done = "".join(lines), [], 0
    for start, end, new in sorted(dict.fromkeys(splices), key=lambda splice: splice[:2]):
        if start < done:
            raise Awkward("two parts of the edit overlap")
        parts += [text[done:start], new]
        done = end
    if not compiles(text := "".join([*parts, text[done:]])):
        raise Awkward("the file would not compile")
    return split_lines(text)


class Layout:
    """Makes splices in the style of one file."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines, self._text = lines, "".join(lines)
        self._starts = [0, *accumulate(map(len, lines))]

    def text_of(self, node: ast.expr | ast.stmt) -> str:
        return self._text[slice(*self.span(node))]

    def span(self, node: ast.expr | ast.stmt | ast.keyword | ast.arg) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def replace(self, node: ast.expr | ast.stmt, text: str) -> Splice:
        return Splice(*self.span(node), text)

    def suffix(self, node: ast.expr, text: str) -> list[Splice]:
        """Such as `.detach()`, with brackets where the expression needs them."""
        start, end = self.span(node)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
            return [Splice(end, end, text)]
        return [Splice(start, start, "("), Splice(end, end, f"){text}")]

    def prefix(self, at: int, text: str) -> Splice:
        return Splice(at, at, text)

    def decorator(self, function: ast.FunctionDef, code: str) -> Splice:
        """Below any others, so that it wraps the function itself and not a descriptor."""
        at = self._starts[function.lineno - 1]
        return Splice(at, at, self._block([code], function))

    def before(self, statement: ast.stmt, *code: str) -> Splice:
        """In `code`, a tab stands for one level of indentation."""
        self._require_own_lines([statement])
        at = self._starts[_first_line(statement) - 1]
        return Splice(at, at, self._block(code, statement))

    def after(self, statement: ast.stmt, *code: str) -> Splice:
        self._require_own_lines([statement])
        return self._at_end(statement, self._block(code, statement))

    def remove(self, statement: ast.stmt) -> Splice:
        """A comment at its end stays, on a line of its own."""
        self._require_own_lines([statement])
        start, end = self.span(statement)
        rest = self._text[end : self._starts[statement.end_lineno or 0]]
        if "#" in rest:
            return Splice(start, end + rest.index("#"), "")
        return Splice(self._starts[statement.lineno - 1], end + len(rest), "")

    def wrap(self, block: Sequence[ast.stmt], head: str, *tail: str, below: int = 0) -> list[Splice]:
        """Indents the statements under `head`. The comments between line `below` and the block go with them."""
        self._require_own_lines(block)
        first, last = (below or _first_line(block[0]) - 1) + 1, block[-1].end_lineno or 0
        while not self._lines[first - 1].strip():
            first += 1
        margin, step, literal = self._margin(block[0]), self._step(block[0]), self._string_lines(block)
        moved = [
            self._starts[number - 1] + len(margin)
            for number, line in enumerate(self._lines[first - 1 : last], first)
            if line.strip() and line.startswith(margin) and number not in literal
        ]
        start, end = self._starts[first - 1], self._starts[last]
        pieces = (self._text[low:high] for low, high in zip([start, *moved], [*moved, end], strict=True))
        if not _says_the_same(step.join(pieces), block):
            raise Awkward("indenting the statements would change them")
        opening = Splice(start, start, self._block([head], block[0]))
        closing = [self._at_end(block[-1], self._block(tail, block[0]))] if tail else []
        return [opening, *(Splice(at, at, step) for at in moved), *closing]

    def _offset(self, line: int, column: int) -> int:
        """`ast` counts columns in bytes of UTF-8."""
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

    def _require_own_lines(self, block: Sequence[ast.stmt]) -> None:
        rest = self._text[self.span(block[-1])[1] : self._starts[block[-1].end_lineno or 0]]
        shares = len(self._margin(block[0])) != block[0].col_offset or rest.strip().lstrip("; \t")[:1] not in "#"
        if shares or self.text_of(block[0]).startswith("elif"):
            raise Awkward(f"line {block[0].lineno} has more than this statement")

    def _at_end(self, statement: ast.stmt, text: str) -> Splice:
        at = self._starts[statement.end_lineno or 0]
        is_open = not self._text[:at].endswith(("\r", "\n"))  # the file's last line may have no end
        return Splice(at, at, self._newline(statement) * is_open + text)

    def _block(self, code: Sequence[str], beside: ast.stmt) -> str:
        margin, step, newline = self._margin(beside), self._step(beside), self._newline(beside)
        depths = (len(line) - len(line.lstrip("\t")) for line in code)
        lines = (margin + step * depth + line[depth:] if line else "" for depth, line in zip(depths, code, strict=True))
        return "".join(line + newline for line in lines)

    def _newline(self, statement: ast.stmt) -> str:
        ends = (line[len(line.rstrip("\r\n")) :] for line in reversed(self._lines[: statement.lineno]))
        return next(filter(None, ends), "\n")

    def _margin(self, statement: ast.stmt) -> str:
        return _margin(self._lines[_first_line(statement) - 1])

    def _step(self, statement: ast.stmt) -> str:
        """One level of indentation, as the file has it here."""
        margin = self._margin(statement)
        if not margin:
            found = re.search(r"^[^\s#].*:[ \t]*[\r\n]+([ \t]+)\S", self._text, re.MULTILINE)
            return found[1] if found else "    "
        above = reversed(self._lines[: _first_line(statement) - 1])
        code = (line for line in above if ":" in line and not line.lstrip().startswith("#"))
        return margin[len(next((outer for line in code if len(outer := _margin(line)) < len(margin)), "")) :]

    def _string_lines(self, block: Sequence[ast.stmt]) -> set[int]:
        """Lines that begin inside a string, where indentation would change the text."""
        found: set[int] = set()
        for node in (node for statement in block for node in ast.walk(statement)):
            if isinstance(node, ast.Constant | ast.JoinedStr) and node.end_lineno:
                text = "".join(self._lines[node.lineno - 1 : node.end_lineno])
                if re.search(r"'''|\"\"\"|\\[\r\n]", text):
                    found.update(range(node.lineno + 1, node.end_lineno + 1))
        return found


def _says_the_same(indented: str, block: Sequence[ast.stmt]) -> bool:
    try:
        [holder] = parse(f"if True:\n{indented}").body
    except (Unreadable, ValueError):
        return False
    return isinstance(holder, ast.If) and list(map(ast.dump, holder.body)) == list(map(ast.dump, block))


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]
