"""The model's records to and from JSON's types, checked against their annotations."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

MAX_INTEGER = 1 << 80


class MismatchError(ValueError):
    pass


def to_plain(value: Any) -> Any:
    if isinstance(value, str | int | float | NoneType):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        return {key: to_plain(getattr(value, name)) for key, (name, _) in _fields(value.__class__).items()}
    return [to_plain(item) for item in value]


def from_plain(kind: Any, data: Any, where: str) -> Any:
    """A field that is missing takes its default, and one that is unknown is passed over."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return None if data is None and NoneType in arguments else from_plain(arguments[0], data, where)
    if origin is Literal and type(data) is str and data in arguments:
        return data
    if origin is Mapping and type(data) is dict:
        return {_key(arguments[0], key, where): from_plain(arguments[1], item, where) for key, item in data.items()}
    if origin is tuple and type(data) is list and (arguments[-1] is ... or len(arguments) == len(data)):
        kinds = [arguments[0]] * len(data) if arguments[-1] is ... else arguments
        return tuple(from_plain(each, item, where) for each, item in zip(kinds, data, strict=True))
    if kind in (str, bool) and type(data) is kind:
        return data
    if kind in (int, float) and type(data) in (int, kind) and abs(data) < MAX_INTEGER and math.isfinite(data):
        return data
    if origin is None and type(data) is list and len(data) == len(getattr(kind, "_fields", ())) > 0:
        data = dict(zip(kind._fields, data, strict=True))  # a named tuple, stored by position
    if origin is None and type(data) is dict and (fields := _fields(kind)):
        values = {name: from_plain(hint, data[key], key) for key, (name, hint) in fields.items() if key in data}
        try:
            return kind(**values)
        except TypeError:
            raise MismatchError(f"a field of `{where}` is missing") from None
    raise MismatchError(f"`{where}` has a wrong value")


@cache
def _fields(kind: type) -> dict[str, tuple[str, Any]]:
    """Each field's name and type, by its name in files. A field that is renamed keeps that as `stored` metadata."""
    if not dataclasses.is_dataclass(kind):
        return {name: (name, hint) for name, hint in get_type_hints(kind).items()} if hasattr(kind, "_fields") else {}
    hints = get_type_hints(kind)
    return {each.metadata.get("stored", each.name): (each.name, hints[each.name]) for each in dataclasses.fields(kind)}


def _key(kind: type, key: str, where: str) -> Any:
    if kind is int and not (key.removeprefix("-").isdecimal() and len(key) < 25):
        raise MismatchError(f"`{where}` has a wrong key")
    return kind(key)
