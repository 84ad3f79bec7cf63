"""Finds and reads the `[tool.letgo]` table of a project."""

import os
import tomllib
from pathlib import Path
from typing import Any

from letgo._model.errors import InputError
from letgo._model.files import is_file, read_file

MAX_BYTES = 4 << 20


def read_settings(start: Path, only_own: bool = False) -> tuple[Path | None, dict[str, Any]]:
    """The nearest pyproject.toml at or above `start` that has a `[tool.letgo]` table, and that table.

    With `only_own`, a file that never says "letgo" is passed over unparsed: its faults are not worth a lost report.
    """
    start = Path(os.path.abspath(start))
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        data = _read(file) if is_file(file) else b""
        if only_own and b"letgo" not in data:
            continue
        tools = _parse(file, data).get("tool")
        if isinstance(tools, dict) and "letgo" in tools:
            if not isinstance(tools["letgo"], dict):
                raise InputError(f"{file}: tool.letgo must be a table, written [tool.letgo]")
            return file, tools["letgo"]
    return None, {}


def _read(file: Path) -> bytes:
    try:
        return read_file(file, MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def _parse(file: Path, data: bytes) -> dict[str, Any]:
    if len(data) > MAX_BYTES:
        raise InputError(f"{file} is larger than {MAX_BYTES >> 20} MiB")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from None
