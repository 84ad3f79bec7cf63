"""The capture file: a line with the format's number, then gzip of one JSON object. See docs/formats.md."""

import json
import os
import zlib
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from letgo._formats.atomic import write_atomically
from letgo._formats.records import MAX_INTEGER, MismatchError, from_plain, to_plain
from letgo._model.capture import Capture
from letgo._model.errors import ForeignFileError, InputError
from letgo._model.files import open
from letgo._model.graph import Edge, Graph, Label, Node, Role, Via
from letgo._model.units import GIB, format_bytes

FORMAT = 1
MAGIC, SUFFIX = b"letgo capture ", ".letgo"
MAX_BYTES = GIB  # unpacked
GZIP = 31
# These come before the graph, so that the captures of a thousand ranks can be sorted without unpacking them.
_FRONT, _FRONT_END, _FRONT_BYTES = (
    ("process", "time", "reason", "limits", "logbook", "conclusion"),
    b',"graph":{"',
    1 << 14,
)
_ROLES, _VIAS = frozenset(get_args(Role)), frozenset(get_args(Via))


def write_capture(capture: Capture, path: str | os.PathLike[str]) -> None:
    write_atomically(path, encode(capture))


def encode(capture: Capture) -> bytes:
    # A line of source may have a string in it, so only its place is kept.
    culprits = {name: tuple(replace(c, source="") for c in found) for name, found in capture.culprits.items()}
    conclusion = capture.conclusion and replace(
        capture.conclusion,
        findings=tuple(
            replace(finding, culprits=tuple(replace(c, source="") for c in finding.culprits))
            for finding in capture.conclusion.findings
        ),
    )
    data = to_plain(replace(capture, graph=Graph(), culprits=culprits, conclusion=conclusion, samples={}))
    data = {name: data[name] for name in (*_FRONT, "graph")} | data
    nodes, edges = _columns(capture.graph.nodes, Node._fields), _columns(capture.graph.edges, Edge._fields)
    numbers = {label: number for number, label in enumerate(dict.fromkeys(nodes["label"]))}
    nodes["label"] = [numbers[label] for label in nodes["label"]]
    data["graph"] = {"labels": _columns(list(numbers), Label._fields), "nodes": nodes, "edges": edges}
    text = json.dumps(data, separators=(",", ":"))
    return b"%s%d\n%s" % (MAGIC, FORMAT, zlib.compress(text.encode(), 3, GZIP))


def read_capture(path: str | os.PathLike[str]) -> Capture:
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            _check_header(file.readline(64), name)
            packed = file.read(min(MAX_BYTES, os.fstat(file.fileno()).st_size or MAX_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    return _contents(packed, name)


def decode(data: bytes, name: str) -> Capture:
    header, newline, packed = data.partition(b"\n")
    _check_header((header + newline)[:64], name)
    return _contents(packed, name)


def _contents(packed: bytes, name: str) -> Capture:
    try:
        data = json.loads(unpack(packed, name))
        if type(data) is not dict or type(data.get("graph")) is not dict:
            raise MismatchError("it has no graph")
        capture: Capture = from_plain(Capture, data | {"graph": {}}, "capture")
        return replace(capture, graph=_graph(data["graph"]))
    except InputError:
        raise
    except (ValueError, RecursionError, zlib.error) as error:
        cause = error if isinstance(error, MismatchError) else "its contents cannot be unpacked"
        raise InputError(f"{name} is damaged: {cause}") from None


def read_front(path: str | os.PathLike[str], concluded: bool = False) -> Capture:
    """A capture without its heap, and quickly. With `concluded`, it has its conclusion and is known to be whole."""
    try:
        with open(path, "rb") as file:
            _check_header(file.readline(64), os.fspath(path))
            packed = file.read(MAX_BYTES if concluded else _FRONT_BYTES)
        text = unpack(packed, os.fspath(path)) if concluded else zlib.decompressobj(GZIP).decompress(packed, 1 << 18)
        data = json.loads(text[: text.index(_FRONT_END)] + b"}")
        front: Capture = from_plain(Capture, data | {"graph": {}} | ({} if concluded else {"conclusion": None}), "")
    except (OSError, ValueError, TypeError, RecursionError, zlib.error):
        return replace(read_capture(path), graph=Graph())  # which says what is wrong, if anything is
    return front


def _check_header(line: bytes, name: str) -> None:
    if line.startswith(b"version https://git-lfs"):
        raise InputError(f"{name} is a Git LFS pointer; fetch the file with `git lfs pull`")
    if MAGIC.startswith(line) or (line.startswith(MAGIC) and not line.endswith(b"\n") and len(line) < 64):
        raise InputError(f"{name} is {'cut off' if line else 'empty'}")
    number = line.removeprefix(MAGIC).strip()
    if not line.startswith(MAGIC) or not number.isdigit() or not int(number):
        raise ForeignFileError(f"{name} is not a letgo capture")
    if int(number) > FORMAT:
        raise InputError(f"{name} is from a newer letgo (format {int(number)}; this one reads {FORMAT}): upgrade letgo")


def unpack(packed: bytes, name: str) -> bytes:
    # Counted before any is kept, so that a small file cannot fill the memory.
    stream, size, rest = zlib.decompressobj(GZIP), 0, packed
    while piece := stream.decompress(rest, 1 << 24):
        size, rest = size + len(piece), stream.unconsumed_tail
        if size > MAX_BYTES:
            raise InputError(f"{name} unpacks to more than {format_bytes(MAX_BYTES)}, the limit for a capture")
        if stream.eof and size == len(piece):
            return piece
    if not stream.eof:
        raise InputError(f"{name} is cut off")
    return zlib.decompress(packed, GZIP)


def _columns(rows: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return dict(zip(names, zip(*rows, strict=True) if rows else [()] * len(names), strict=True))


def _graph(data: dict[str, Any]) -> Graph:
    columns = _table(data, "labels", Label, (str, str, str, str, int, str))
    _require(_ROLES.issuperset(columns[0]), "role")
    labels = list(map(partial(tuple.__new__, Label), zip(*columns, strict=True)))
    if type(table := data.get("nodes")) is dict and type(table.get("label")) is list:
        table.setdefault("members", [1] * len(table["label"]))
    columns = _table(data, "nodes", Node, (int,) * len(Node._fields))
    _require(max(columns[0], default=-1) < len(labels), "label")
    columns[0] = [labels[number] for number in columns[0]]
    nodes = tuple(map(partial(tuple.__new__, Node), zip(*columns, strict=True)))
    columns = _table(data, "edges", Edge, (int, int, str, str, bool))
    _require(max(*columns[0], *columns[1], -1, -1) < len(nodes) and _VIAS.issuperset(columns[2]), "edges")
    return Graph(nodes, tuple(map(partial(tuple.__new__, Edge), zip(*columns, strict=True))))


def _table(data: dict[str, Any], name: str, row: Any, kinds: tuple[type, ...]) -> list[list[Any]]:
    table = data.get(name)
    columns: list[Any] = [table.get(field) if type(table) is dict else None for field in row._fields]
    for field, kind, column in zip(row._fields, kinds, columns, strict=True):
        _require(type(column) is list and len(column) == len(columns[0]) and set(map(type, column)) <= {kind}, field)
        _require(kind is not int or not column or (min(column) >= 0 and max(column) < MAX_INTEGER), field)
    return columns


def _require(condition: bool, field: str) -> None:
    if not condition:
        raise MismatchError(f"`{field}` has a wrong value")
