"""File access for code that runs in the program's process, where a test may have mocked `open` or faked the disk.

It goes through `posix`, which mock's usual targets and pyfakefs leave alone.
"""

import posix
import stat
from _io import open
from os import PathLike

__all__ = ["is_file", "is_folder", "open", "read_file", "working_folder"]

_CHUNK_BYTES = 1 << 16


def read_file(path: str | PathLike[str], max_bytes: int = 1 << 62) -> bytes:
    """The start of the file, or all of it. Raises OSError."""
    descriptor = posix.open(path, posix.O_RDONLY)
    try:
        data = bytearray()
        while chunk := posix.read(descriptor, min(_CHUNK_BYTES, max_bytes - len(data))):
            data += chunk
        return bytes(data)
    finally:
        posix.close(descriptor)


def is_file(path: str | PathLike[str]) -> bool:
    return stat.S_ISREG(_mode(path))


def is_folder(path: str | PathLike[str]) -> bool:
    return stat.S_ISDIR(_mode(path))


def working_folder() -> str:
    """Empty if it has been deleted."""
    try:
        return posix.getcwd()
    except OSError:
        return ""


def _mode(path: str | PathLike[str]) -> int:
    try:
        return posix.stat(path).st_mode
    except (OSError, ValueError):
        return 0
