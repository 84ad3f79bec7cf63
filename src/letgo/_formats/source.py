"""Reads Python source. The name may come from a stranger's capture, so only ordinary files of ordinary size count."""

import tokenize
from io import BytesIO, TextIOWrapper

from letgo._model.files import is_file, read_file
from letgo._model.units import MIB

MAX_SOURCE_BYTES = 4 * MIB  # longer files are generated data


def source_lines(file: str) -> list[str]:
    """Without their line ends, numbered as Python numbers them. Empty if the file cannot be read as source."""
    try:
        data = read_file(file, MAX_SOURCE_BYTES + 1) if is_file(file) else b""
        encoding, _ = tokenize.detect_encoding(BytesIO(data).readline)
        # splitlines() would also end a line at a form feed.
        return TextIOWrapper(BytesIO(data), encoding).read().split("\n") if 0 < len(data) <= MAX_SOURCE_BYTES else []
    except (OSError, SyntaxError, LookupError, ValueError):
        return []
