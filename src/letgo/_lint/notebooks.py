"""Reads the code cells of a Jupyter notebook as one module."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from letgo._edits.sources import MAX_SOURCE_BYTES, Unreadable, parse, read_bytes, split_lines

MAX_NOTEBOOK_BYTES = 256 << 20
_PYTHON_CELL_MAGICS = ("time", "timeit", "capture", "prun", "debug", "python", "python3", "px", "memit")
_MAGIC = re.compile(
    r"(\s*)(?:[%!?]|[\w.,()\[\] ]+=\s*[%!]|[\w.*]+\?\??\s*$"
    r"|(?:pip|conda|mamba|uv|cd|ls|cat|rm|cp|mv|mkdir|env|run|time|timeit|load_ext|matplotlib|autoreload)\s+[^\s=(])"
)


@dataclass
class Notebook:
    stored: list[str]
    lines: list[str] = field(default_factory=list)
    places: list[tuple[int, int]] = field(default_factory=list)  # the cell and line of each of `lines`
    problems: list[Unreadable] = field(default_factory=list)

    def stored_line(self, cell: int, line: int) -> int:
        """Where a cell's line is in the JSON, if that is laid out as Jupyter does it; else 1."""
        starts = [n for n, text in enumerate(self.stored) if text.lstrip().startswith('"cell_type"')]
        for number in range(starts[cell - 1], len(self.stored)) if 0 < cell <= len(starts) else ():
            if self.stored[number].lstrip().startswith('"source"'):
                return number + 1 + (line if self.stored[number].rstrip().endswith("[") else 0)
        return 1


def read_notebook(path: str) -> Notebook:
    data = read_bytes(path, MAX_NOTEBOOK_BYTES)
    try:
        text = data.decode(json.detect_encoding(data))
        document = json.loads(text) if text.strip() else {"cells": []}  # editors create a notebook as an empty file
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"not a notebook: {error}", getattr(error, "lineno", 1)) from None
    if not isinstance(document, dict) or not isinstance(document.get("cells"), list):
        raise Unreadable("not a notebook of format 4: it has no list of cells")
    notebook = Notebook(text.split("\n"))
    size = 0
    for number, cell in enumerate(document["cells"] if _is_python(document) else (), 1):
        try:
            source = _source(cell)
            if (size := size + len(source)) > MAX_SOURCE_BYTES:
                break
            lines = _without_magics(source)
        except Unreadable as problem:
            notebook.problems.append(Unreadable(str(problem), problem.line, number))
            continue
        notebook.lines += lines
        notebook.places += [(number, line) for line in range(1, len(lines) + 1)]
    if size > MAX_SOURCE_BYTES:
        raise Unreadable(f"the notebook has more than {MAX_SOURCE_BYTES >> 20} MiB of code")
    return notebook


def _is_python(document: dict[str, Any]) -> bool:
    match document.get("metadata"):
        case {"kernelspec": {"language": str(language)}} | {"language_info": {"name": str(language)}}:
            return "python" in language.lower()
    return True


def _source(cell: object) -> str:
    match cell:
        case {"cell_type": "code", "source": str(text)}:
            return text
        case {"cell_type": "code", "source": list(parts)} if all(isinstance(part, str) for part in parts):
            return "".join(parts)
        case {"cell_type": str(kind)} if kind != "code":
            return ""
    raise Unreadable("not a notebook cell: it needs a cell_type, and text as its source")


def _without_magics(source: str) -> list[str]:
    """The cell as Python, line for line."""
    lines = [line.rstrip("\r\n") + "\n" for line in split_lines(source)]
    first = next((n for n, line in enumerate(lines) if line.strip()), None)
    if first is None:
        return []
    margin = lines[first][: -len(lines[first].lstrip())]  # IPython takes it off every line
    lines = [line.removeprefix(margin) for line in lines]
    if magic := re.match(r"%%(\w*)", lines[first]):
        if magic[1] not in _PYTHON_CELL_MAGICS:
            return []
        lines[first] = "\n"
    while True:  # only a line that Python refuses is a magic: `% n` may continue an expression
        try:
            parse("".join(lines))
            return lines
        except Unreadable as problem:
            number = min(problem.line, len(lines)) - 1
            while number and lines[number - 1].endswith("\\\n"):
                number -= 1
            if not (magic := _MAGIC.match(lines[number])):
                raise
            replacement = f"{magic[1]}pass\n"
            for index in range(number, len(lines)):
                continued = lines[index].endswith("\\\n")
                lines[index], replacement = replacement, "\n"
                if not continued:
                    break
