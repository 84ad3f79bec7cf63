"""Checks the types of what the pickle held, and names the first thing that is wrong."""

from typing import Any, TypeVar

from letgo._model.errors import InputError

T = TypeVar("T")

MAX_NUMBER = 1 << 56
_CONTAINERS = (dict, list, tuple)
_SEARCH_DEPTH = 40  # a snapshot nests 9 deep


def expect(value: object, kind: type[T], where: str) -> T:
    if type(value) is kind:
        return value
    found = "missing" if value is None else f"of type {type(value).__name__}"
    raise InputError(f"wrong types inside: {where} is {found}, where a snapshot has {kind.__name__}")


def items(value: object, where: str) -> list[Any]:
    """A list that may be absent."""
    return [] if value is None else list(value) if type(value) is tuple else expect(value, list, where)


def number(record: dict[str, Any], key: str, where: str, default: int | None = None, limit: int = MAX_NUMBER) -> int:
    value = record.get(key)
    value = expect(default if value is None else value, int, f"{where}.{key}")
    if not 0 <= value <= limit:
        raise InputError(f"wrong values inside: {where}.{key} is {'negative' if value < 0 else 'impossibly large'}")
    return value


def address(record: dict[str, Any], key: str, where: str, default: int | None = None) -> int:
    return number(record, key, where, default, 1 << 64)


def malformation(root: object) -> str:
    """Why a structure that was refused can be no snapshot at all, or "". It looks at a bounded part."""
    pending: list[tuple[Any, tuple[int, ...]]] = [(root, ())]
    for _ in range(20_000):
        if not pending:
            break
        value, path = pending.pop()
        if type(value) not in _CONTAINERS:
            continue
        if id(value) in path:
            return "its structure refers to itself"
        if len(path) > _SEARCH_DEPTH:
            return "its structure is exponentially shared, or nested too deeply"
        children = list(value.values() if type(value) is dict else value[:8])[:32]
        pending += [(child, (*path, id(value))) for child in children]
    return ""


class Once:
    """Refuses a list that appears twice: a small file could otherwise stand for billions of records."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def __call__(self, value: object, where: str) -> list[Any]:
        records = items(value, where)
        if records and id(value) in self._seen:
            raise InputError(f"its structure is exponentially shared: {where} appears more than once")
        self._seen.add(id(value))
        return records
