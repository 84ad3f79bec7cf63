"""Reads the files in which Linux describes processes and cgroups. One that is missing reads as empty."""

import os
import posix
import re

from letgo._capture.handlers import suppress_own
from letgo._model.files import read_file

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_FIELD = re.compile(r"^(\w+):?[ \t]+(\d+)( kB)?$", re.MULTILINE)


def read_text(path: str) -> str:
    with suppress_own(OSError):
        return os.fsdecode(read_file(path))
    return ""


def read_fields(path: str) -> dict[str, int]:
    """Sizes are in bytes."""
    return {name: int(value) << (10 if unit else 0) for name, value, unit in _FIELD.findall(read_text(path))}


def names_in(folder: str) -> list[str]:
    with suppress_own(OSError):
        return posix.listdir(folder)
    return []


def process_sizes(pid: int | str = "self") -> tuple[int, int, int]:
    """The bytes that are mapped, resident, and resident with no file or shared memory behind them. It is cheap."""
    mapped, resident, backed = map(int, read_text(f"/proc/{pid}/statm").split()[:3] or "000")
    return mapped * PAGE_BYTES, resident * PAGE_BYTES, (resident - backed) * PAGE_BYTES


def start_time(pid: int) -> str:
    """With its id, this names a process for good. Empty if it is gone."""
    return "".join(read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()[19:20])
