"""Gives a function's code a call to make before its first line. Frames, lines and the signature stay as they were."""

import dis
from collections.abc import Iterator
from types import CodeType

_TEMPLATE = "def template(): hook()"
_NO_LOCATION, _MAX_UNITS = 0xF8, 8  # an entry of the line table, and the code units that it can cover
_ENTRY_START, _MORE, _DIGIT = 0x80, 0x40, 0x3F  # bits of the bytes in the line and exception tables
_CALL_STACK = 2


def with_call_of(name: str, code: CodeType) -> CodeType:
    """A copy of the code that first calls the global of this name. In a generator, that is at its first item.

    Jumps are relative, and none crosses the start. So only the tables that hold offsets have to change.
    """
    at = 2 + next(each.offset for each in dis.get_instructions(code) if each.opname == "RESUME")
    call = _call_of(len(code.co_names))
    return code.replace(
        co_code=code.co_code[:at] + call + code.co_code[at:],
        co_names=(*code.co_names, name),
        co_stacksize=code.co_stacksize + _CALL_STACK,
        co_linetable=_with_gap_in_lines(code.co_linetable, at // 2, len(call) // 2),
        co_exceptiontable=bytes(_with_gap_in_handlers(code.co_exceptiontable, at // 2, len(call) // 2)),
    )


def _call_of(index: int) -> bytes:
    """This Python's own instructions for a call, with the global's index put in."""
    template: CodeType = compile(_TEMPLATE, "<template>", "exec").co_consts[0]
    offsets = {each.opname: each.offset for each in dis.get_instructions(template)}
    start, end = offsets["LOAD_GLOBAL"], offsets["POP_TOP"] + 2
    *high, low = (index << 1 | template.co_code[start + 1] & 1).to_bytes(4, "big").lstrip(b"\0") or b"\0"
    prefix = bytes(byte for part in high for byte in (dis.EXTENDED_ARG, part))
    return prefix + bytes([template.co_code[start], low]) + template.co_code[start + 2 : end]


def _with_gap_in_lines(table: bytes, at: int, units: int) -> bytes:
    """The new units get no line of their own, so no debugger or coverage tool hears of them."""
    covered, split = 0, len(table)
    for offset, byte in enumerate(table):
        if byte & _ENTRY_START:
            if covered >= at:
                split = offset
                break
            covered += (byte & 7) + 1
    gap = bytes(_NO_LOCATION | min(_MAX_UNITS, units - done) - 1 for done in range(0, units, _MAX_UNITS))
    return table[:split] + gap + table[split:]


def _with_gap_in_handlers(table: bytes, at: int, units: int) -> Iterator[int]:
    numbers = _numbers_in(table)
    for start, length, target, depth in zip(numbers, numbers, numbers, numbers, strict=True):
        start, end, target = (offset + units * (offset >= at) for offset in (start, start + length, target))
        first, *rest = (byte for number in (start, end - start, target, depth) for byte in _bytes_of(number))
        yield from (first | _ENTRY_START, *rest)


def _numbers_in(table: bytes) -> Iterator[int]:
    number = 0
    for byte in table:
        number = number << 6 | byte & _DIGIT
        if not byte & _MORE:
            yield number
            number = 0


def _bytes_of(number: int) -> list[int]:
    return [number >> shift & _DIGIT | _MORE for shift in (24, 18, 12, 6) if number >> shift] + [number & _DIGIT]
