"""Which lines of a code object could make a reference."""

import dis
import re
from collections.abc import Collection, Iterator
from types import CodeType

_STORES = {
    "attribute": ("STORE_ATTR",),
    "global": ("STORE_GLOBAL", "STORE_NAME"),
    "local": ("STORE_FAST", "STORE_DEREF", "STORE_NAME"),
    "closure": ("STORE_DEREF",),
}
NAMED = frozenset(_STORES)
_ADDERS = frozenset({"append", "appendleft", "add", "extend", "insert", "setdefault", "update", "put", "put_nowait"})
_GETTERS = frozenset({"get", "__dict__", "data"})


def lines_that_store(code: CodeType, via: str, name: str, strangers: Collection[str] = ()) -> list[int]:
    """Stores of a constant are left out: `self.batch = None` holds nothing. So are those to `self` in `strangers`."""
    if via not in _STORES or not _mentions(code, name):
        return []
    lines, constant = [], 0
    skips_self, on_self = code.co_qualname.rpartition(".")[0] in strangers, False
    for step in dis.get_instructions(code):
        # 3.13 fuses a store with the store or load after it.
        names = step.argval[: step.opname.count("STORE")] if type(step.argval) is tuple else (step.argval,)
        if step.opname.startswith(_STORES[via]) and name in names and not constant and (line := _line(step)):
            lines += [] if skips_self and on_self else [line]
        if step.opname != "EXTENDED_ARG":
            on_self = "self" in (step.argval[-1:] if type(step.argval) is tuple else (step.argval,))
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            constant = 2
        elif step.opname != "EXTENDED_ARG":
            constant = constant - 1 if constant == 2 and via == "attribute" and step.opname.startswith("LOAD") else 0
    return list(dict.fromkeys(lines))


def lines_that_fill(code: CodeType, via: str, name: str) -> list[int]:
    """Lines that add to the container of this name: `name.append(...)`, `name[...] = `, `name[...].append(...)`."""
    if not _mentions(code, name):
        return []
    lines, armed = [], 0  # the line on which the container has been loaded
    previous = None
    for step in dis.get_instructions(code):
        loaded = step.argval[-1] if type(step.argval) is tuple and "FAST" in step.opname else step.argval
        is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if (
            "LOAD" in step.opname
            and "CONST" not in step.opname
            and loaded == name
            and is_attribute == (via == "attribute")
        ):
            armed = _line(step)
        elif armed and (step.opname == "STORE_SUBSCR" or (is_attribute and loaded in _ADDERS)):
            lines.append(armed)
            armed = 0
        elif step.opname.startswith(("STORE", "POP", "RETURN", "JUMP")) or _line(step) != armed:
            armed = 0
        elif step.opname == "LOAD_ATTR" and previous == name and loaded not in _GETTERS:
            armed = 0  # `name.other[...] = ` fills another container
        previous = loaded
    return list(dict.fromkeys(lines))


def lines_that_name(code: CodeType, pattern: re.Pattern[str]) -> list[int]:
    names = {name for name in code.co_names if pattern.fullmatch(name)}
    steps = dis.get_instructions(code) if names else ()
    return [line for step in steps if step.opcode in dis.hasname and step.argval in names and (line := _line(step))]


def narrowed(code: CodeType, line: int, pattern: re.Pattern[str]) -> int:
    """In an expression that starts at this line and goes on, the line that has such a name."""
    end = max((last or 0 for first, last, _, _ in code.co_positions() if first == line), default=line)
    return min((found for found in lines_that_name(code, pattern) if line <= found <= end), default=line)


def nested(code: CodeType) -> Iterator[CodeType]:
    codes = [code]
    for found in codes:
        yield found
        codes += [constant for constant in found.co_consts if type(constant) is CodeType]


def _mentions(code: CodeType, name: str) -> bool:
    return name in code.co_names or name in code.co_varnames or name in code.co_cellvars or name in code.co_freevars


def _line(step: dis.Instruction) -> int:
    return (step.positions and step.positions.lineno) or 0
