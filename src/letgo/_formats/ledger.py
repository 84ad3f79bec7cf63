"""The ledger file: JSON, written first by native/ledger/snapshot.c, and again here once its frames have names."""

import json
import os
from dataclasses import asdict
from typing import Any, get_args

from letgo._formats.atomic import write_atomically
from letgo._model.errors import ForeignFileError, InputError
from letgo._model.ledger import Fate, Firsts, Frame, Ledger, Memory, Moment, Period, Pile, Reading, Site, State
from letgo._model.units import MIB, format_bytes

VERSION = 1
SUFFIX = ".ledger"
MAGIC = b'{"letgo":"ledger"'
MAX_BYTES = 128 * MIB  # full tables take about half of this

_SITE_NUMBERS = "size", "count", "read_size", "read_count", "allocations", "pool", "failures", "failed_size"
_READING_NUMBERS = "device", "total", "used", "process", "context", "graphs", "rounding"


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
        if _number(data["version"]) > VERSION:
            raise InputError(f"this ledger is of version {data['version']}, from a newer letgo; upgrade letgo")
        names = [_text(name) for name in _list(data["names"])]
        return Ledger(
            state=_choice(data["state"], State),
            sites=tuple(_site(site, names) for site in _list(data["sites"])),
            readings=tuple(map(_reading, _list(data["readings"]))),
            reason=_text(data["reason"]),
            late=bool(data["late"]),
            dropped=_number(data["dropped"]),
            now=Moment(*_numbers(data["now"], 2)),
            firsts=Firsts(*_numbers(data["firsts"], 3)),
            status=_number(data["status"], least=-1),
            program=_text(data["program"]),
            host=_text(data["host"]),
            pid=_number(data["pid"]),
            rank=_number(data["rank"]),
            builds={names[_number(name)]: (_number(size), _number(time)) for name, size, time in data["builds"]},
        )
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"damaged ledger: it has no {error}") from None
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"damaged ledger: {error}") from None


def _site(data: Any, names: list[str]) -> Site:
    frames = (_numbers(frame, 5) for frame in _list(data["frames"]))
    return Site(
        device=_number(data["device"], least=-1),
        kind=_choice(data["kind"], Memory),
        frames=tuple(Frame(names[m], at, names[function], names[file], line) for m, at, function, file, line in frames),
        torch=bool(data["torch"]),
        failed_last=bool(data["failed_last"]),
        piles=tuple(map(_pile, _list(data["piles"]))),
        history=tuple(Period(*_numbers(period, 3)) for period in _list(data["history"])),
        **{key: _number(data[key]) for key in _SITE_NUMBERS},
    )


def _pile(data: Any) -> Pile:
    size, count, allocations = (_number(data[key], least=1) for key in ("size", "count", "allocations"))
    began, topped, ended = (Moment(*_numbers(data[key], 2)) for key in ("began", "topped", "ended"))
    return Pile(_choice(data["fate"], Fate), size, count, allocations, began, topped, ended)


def _reading(data: Any) -> Reading:
    pools = {_number(pool): _number(reserved) for pool, reserved in _list(data["pools"])}
    return Reading(pools=pools, **{key: _number(data[key]) for key in _READING_NUMBERS})


def _number(value: Any, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 1 << 64:
        raise ValueError("a number is out of range, or is not one")
    return value


def _numbers(values: Any, count: int) -> list[int]:
    if len(_list(values)) != count:
        raise ValueError(f"{len(values)} numbers where {count} belong")
    return [_number(value) for value in values]


def _list(value: Any) -> list[Any] | tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"{type(value).__name__} where a list belongs")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{type(value).__name__} where text belongs")
    if value.isascii():
        return value
    try:  # the ledger escapes a path's bytes one by one
        return value.encode(errors="surrogateescape").decode(errors="surrogateescape")
    except UnicodeError:
        return value


def _choice(value: Any, choices: Any) -> Any:
    if value not in get_args(choices):
        raise ValueError(f"expected one of {', '.join(get_args(choices))}")
    return value
