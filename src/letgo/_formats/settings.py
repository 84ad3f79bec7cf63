"""Finds and reads the `[tool.letgo]` table of a project."""

import codecs
import os
import tomllib
from pathlib import Path
from typing import Any

from letgo._model.errors import InputError
from letgo._model.files import is_file, read_file

MAX_BYTES = 4 << 20
# UTF-32's marks come first, since the little-endian one begins with UTF-16's.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_settings(start: Path, only_own: bool = False) -> tuple[Path | None, dict[str, Any]]:
    """The nearest pyproject.toml at or above `start` that has a `[tool.letgo]` table, and that table.

    With `only_own`, a file that never says "letgo" is passed over unparsed: its faults are not worth a lost report.
    """
    start = Path(os.path.abspath(start))
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        if not is_file(file) or (only_own and not _names_letgo(file)):
            continue
        tools = _parse(file).get("tool")
        if isinstance(tools, dict) and "letgo" in tools:
            if not isinstance(tools["letgo"], dict):
                raise InputError(f"{file}: tool.letgo must be a table, written [tool.letgo]")
            return file, tools["letgo"]
    return None, {}


def encoding_of(data: bytes) -> str:
    """What a text file's byte order mark says, or UTF-8."""
    return next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")


def _names_letgo(file: Path) -> bool:
    try:
        return b"letgo" in read_file(file, MAX_BYTES + 1).replace(b"\0", b"").lower()  # in any UTF
    except OSError:
        return True


def _parse(file: Path) -> dict[str, Any]:
    try:
        data = read_file(file, MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{file} is larger than {MAX_BYTES >> 20} MiB")
    try:
        return tomllib.loads(data.decode(encoding_of(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}: line {line} is not UTF-8, which TOML requires; save the file as UTF-8") from None
    except ValueError as error:
        hint = "; it has a no-break space, which looks like a space" if "\xa0".encode() in data else ""
        raise InputError(f"{file} is not valid TOML: {error}{hint}") from None
    except RecursionError:
        raise InputError(f"{file} is nested too deeply to read") from None
