"""The ledger file: JSON, written first by native/ledger/snapshot.c, and again here once its frames have names."""

import json
import os
from dataclasses import asdict, replace
from typing import Any, TypeVar

from letgo._formats.atomic import write_atomically
from letgo._formats.records import MismatchError, from_plain
from letgo._model.errors import ForeignFileError, InputError
from letgo._model.ledger import Frame, Ledger, Period, Reading, Site
from letgo._model.units import MIB, format_bytes

VERSION = 1
SUFFIX = ".ledger"
MAGIC = b'{"letgo":"ledger"'
MAX_BYTES = 128 * MIB  # full tables take about half of this

# The fields that are stored as the model has them.
_LEDGER_FIELDS = "state reason late dropped now firsts status program host pid rank"
_SITE_FIELDS = (
    "device kind size count read_size read_count allocations pool torch failures failed_size failed_last piles"
)
_READING_FIELDS = "device total used process context graphs rounding"

Record = TypeVar("Record")


def read_ledger(path: str | os.PathLike[str]) -> Ledger:
    try:
        with open(path, "rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise ForeignFileError(f"{path} is not a CUDA ledger")
            text = MAGIC + file.read(MAX_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is larger than a CUDA ledger can be ({format_bytes(MAX_BYTES)})")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"{path} is a CUDA ledger that is cut off or damaged") from None
    try:
        return ledger_from_data(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_ledger(ledger: Ledger, path: str | os.PathLike[str]) -> None:
    write_atomically(path, json.dumps(ledger_to_data(ledger), separators=(",", ":")).encode() + b"\n")


def ledger_to_data(ledger: Ledger) -> dict[str, Any]:
    names = {"": 0}

    def name(text: str) -> int:
        return names.setdefault(text, len(names))

    def frames(site: Site) -> list[list[int]]:
        return [[name(f.module), f.offset, name(f.function), name(f.file), f.line] for f in site.frames]

    data = {"letgo": "ledger", "version": VERSION, **vars(ledger)}
    data["sites"] = [{**vars(s), "frames": frames(s), "piles": [asdict(p) for p in s.piles]} for s in ledger.sites]
    data["readings"] = [{**vars(reading), "pools": list(reading.pools.items())} for reading in ledger.readings]
    data["builds"] = [[name(module), *build] for module, build in ledger.builds.items()]
    return {**data, "names": list(names)}


def ledger_from_data(data: Any) -> Ledger:
    """Fields that this version does not know are ignored, so later ones can add some."""
    try:
        if from_plain(int, data["version"], "version") > VERSION:
            raise InputError(f"this ledger is of version {data['version']}, from a newer letgo; upgrade letgo")
        names = dict(enumerate(map(_unescaped, from_plain(tuple[str, ...], data["names"], "names"))))
        ledger = _record(Ledger, data, _LEDGER_FIELDS)
        return replace(
            ledger,
            sites=tuple(_site(site, names) for site in _list(data, "sites")),
            readings=tuple(map(_reading, _list(data, "readings"))),
            builds={names[name]: (size, time) for name, size, time in _rows(data, "builds", 3)},
            reason=_unescaped(ledger.reason),
            program=_unescaped(ledger.program),
            host=_unescaped(ledger.host),
        )
    except KeyError as error:
        raise InputError(f"damaged ledger: it has no {error}") from None
    except (MismatchError, TypeError) as error:
        raise InputError(f"damaged ledger: {error}") from None


def _site(data: Any, names: dict[int, str]) -> Site:
    rows = _rows(data, "frames", 5)
    frames = tuple(Frame(names[module], at, names[name], names[file], line) for module, at, name, file, line in rows)
    history = tuple(map(Period._make, _rows(data, "history", 3)))
    site = replace(_record(Site, data, _SITE_FIELDS), frames=frames, history=history)
    if not all(pile.size and pile.count and pile.allocations for pile in site.piles):
        raise MismatchError("a pile is empty")
    return site


def _reading(data: Any) -> Reading:
    return replace(_record(Reading, data, _READING_FIELDS), pools=dict(_rows(data, "pools", 2)))


def _record(kind: type[Record], data: Any, fields: str) -> Record:
    """Unlike a capture's records, these must have every field."""
    record: Record = from_plain(kind, {name: data[name] for name in fields.split()}, kind.__name__.lower())
    for name in fields.split():
        _check_range(data[name], least=-1 if name in ("device", "status") else 0)
    return record


def _rows(data: Any, name: str, width: int) -> list[Any]:
    """A table of numbers. A capture reads every stack, so this does without `from_plain`."""
    rows = _list(data, name)
    if not all(type(row) is list and len(row) == width and all(type(n) is int for n in row) for row in rows):
        raise MismatchError(f"`{name}` has a wrong value")
    _check_range([extreme(row) for row in rows for extreme in (min, max)])
    return rows


def _list(data: Any, name: str) -> list[Any]:
    if type(items := data[name]) is not list:
        raise MismatchError(f"`{name}` is not a list")
    return items


def _check_range(value: Any, least: int = 0) -> None:
    pending = [value]
    for item in pending:
        if type(item) is int and not least <= item < 1 << 64:
            raise MismatchError("a number is out of range")
        pending += item.values() if type(item) is dict else item if type(item) is list else ()


def _unescaped(text: str) -> str:
    """The ledger escapes a path's bytes one by one."""
    try:
        return text.encode(errors="surrogateescape").decode(errors="surrogateescape")
    except UnicodeError:
        return text
