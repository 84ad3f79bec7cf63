"""Finds what a library exports in the memory of another process. The file on disk may have been upgraded since."""

import struct
from collections.abc import Callable

Read = Callable[[int, int], bytes]  # address, size

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_SEGMENT, _SYMBOL = struct.Struct("<IIQQQQQQ"), struct.Struct("<IBBHQQ")
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 5, 6, 0x6FFFFEF5


class Exports:
    """Of the ELF file that is mapped from `start` on. Anything else exports nothing."""

    def __init__(self, read: Read, start: int) -> None:
        self._read, self._bias, self._tables = read, 0, dict[int, int]()
        header = read(start, 64)
        if not header.startswith(_MAGIC):
            return
        (offset,), (count,) = struct.unpack_from("<Q", header, 32), struct.unpack_from("<H", header, 56)
        segments = list(_SEGMENT.iter_unpack(read(start + offset, count * _SEGMENT.size)))
        self._bias = start - min((address for kind, _, _, address, *_ in segments if kind == _PT_LOAD), default=0)
        for kind, _, _, address, _, size, *_ in segments:
            if kind == _PT_DYNAMIC:
                entries = struct.iter_unpack("<qQ", read(self._bias + address, size))
                # glibc has made these absolute, and musl has not.
                self._tables = {tag: value + self._bias * (value < start) for tag, value in entries}

    def address_of(self, name: str) -> int:
        """0 if it does not define that name."""
        if _DT_GNU_HASH not in self._tables:
            return 0
        table, wanted, code = self._tables[_DT_GNU_HASH], name.encode() + b"\0", 5381
        for byte in name.encode():
            code = (code * 33 + byte) & 0xFFFFFFFF
        buckets, first, filter_words = struct.unpack("<III", self._read(table, 12))
        table += 16 + 8 * filter_words
        index = self._word(table + 4 * (code % buckets))
        while index >= max(first, 1):
            symbol = self._read(self._tables[_DT_SYMTAB] + index * _SYMBOL.size, _SYMBOL.size)
            text, _, _, section, value, _ = _SYMBOL.unpack(symbol)
            if section and self._read(self._tables[_DT_STRTAB] + text, len(wanted)) == wanted:
                return int(self._bias + value)
            is_last = self._word(table + 4 * (buckets + index - first)) & 1
            index = 0 if is_last else index + 1
        return 0

    def _word(self, address: int) -> int:
        return int.from_bytes(self._read(address, 4), "little")
