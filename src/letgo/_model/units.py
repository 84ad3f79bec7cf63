"""Byte counts, to and from text."""

import re

from letgo._model.errors import InputError

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?))?(b?)", re.IGNORECASE)


def format_bytes(count: float) -> str:
    for unit, name, digits in (TIB, "TiB", 2), (GIB, "GiB", 2), (MIB, "MiB", 1), (KIB, "KiB", 1):
        if abs(count) >= unit:
            return f"{count / unit:.{digits}f} {name}"
    return f"{count:.0f} B"


def parse_bytes(text: str) -> int:
    """Read `4096`, `64MiB`, `1.5G` (binary) or `2 GB` (decimal)."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise InputError(f"{text!r} is not a size: write it like 4096, 64MiB or 1.5GiB")
    number, prefix, binary, suffix = match.groups()
    base = 1000 if suffix and not binary else 1024
    return int(float(number) * base ** (" kmgt".index(prefix.lower()) if prefix else 0))
