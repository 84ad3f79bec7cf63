"""Function names from an ELF file's symbol table. dladdr knows only the exported ones."""

import mmap
import struct
from bisect import bisect_left
from collections.abc import Collection
from typing import NamedTuple

from letgo._model.files import open

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBxxxQQ")
_SYMBOLS, _DYNAMIC_SYMBOLS, _FUNCTION = 2, 11, 2
_CHUNK = 4096 * _SYMBOL.size


class Symbols(NamedTuple):
    functions: dict[int, str]  # by address
    has_lines: bool


def read_symbols(path: str, addresses: Collection[int]) -> Symbols:
    """An address gets a name only from a function that spans it: the nearest name in a stripped library is wrong."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            return _read(image, sorted(addresses))
    except (OSError, ValueError, IndexError, OverflowError, struct.error):
        return Symbols({}, False)


def _read(image: mmap.mmap, wanted: list[int]) -> Symbols:
    if image[: len(_MAGIC)] != _MAGIC:
        raise ValueError
    start, count, names = struct.unpack_from("<Q12xHH", image, 0x28)
    sections = [_SECTION.unpack_from(image, start + index * _SECTION.size) for index in range(count)]

    def string(table: int, offset: int) -> str:
        first = sections[table][4] + offset
        return image[first : first + 4096].partition(b"\0")[0].decode(errors="replace")

    tables = {section[1]: section for section in sections}
    table = tables.get(_SYMBOLS) or tables.get(_DYNAMIC_SYMBOLS)
    functions: dict[int, str] = {}
    if table:
        end = min(table[4] + table[5], len(image))
        for chunk in range(table[4], end, _CHUNK):
            for name, info, value, size in _SYMBOL.iter_unpack(image[chunk : min(chunk + _CHUNK, end)]):
                if info & 15 == _FUNCTION:
                    index = bisect_left(wanted, value)
                    while index < len(wanted) and wanted[index] < value + size:
                        functions.setdefault(wanted[index], string(table[6], name))
                        index += 1
    return Symbols(functions, any(string(names, section[0]) == ".debug_line" for section in sections))
