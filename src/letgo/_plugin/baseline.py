"""The file of known leaks. A line has fingerprints, then what was measured, then a remark."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from letgo._formats.atomic import write_atomically
from letgo._model.errors import InputError
from letgo._model.units import parse_bytes
from letgo._render.terminal import printable

MAX_BYTES = 4 << 20
# PowerShell redirects to UTF-16. UTF-32's marks come first, since the little-endian one begins with UTF-16's.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_HEADING = "# Known leaks, which fail no test. Delete a line once its leak is fixed."
_ENTRY = re.compile(r"""["']?(\d+:[0-9a-f]{16})["']?(?=$|[\s#,;])""", re.IGNORECASE)
_FINGERPRINT = re.compile(r"\b\d+:[0-9a-f]{16}\b", re.IGNORECASE)
_FIELD = re.compile(r"(?<!\S)(each|total|lines)=(\S*)")
_SIZE_IN_REMARK = re.compile(r": (\d{1,4}(?:\.\d)? (?:[KMGT]i)?B)(?: per call)? on ")  # version 0.1 had no fields
_NEWLINE = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Leak:
    """A leak as a baseline knows it. A size of 0 was not measured."""

    fingerprints: tuple[str, ...]
    each: int = 0  # the most bytes that one run of one test left
    total: int = 0  # the bytes that all tests left, under --letgo
    lines: tuple[str, ...] | None = None  # digests of the lines that add to its holder; None if none were looked for
    remark: str = ""

    def __str__(self) -> str:
        fields = {"each": self.each, "total": self.total, "lines": ",".join(self.lines or ())}
        written = " ".join(f"{name}={value}" for name, value in fields.items() if value)
        return f"{' '.join(self.fingerprints)}  {written}  # {printable(self.remark)}"


def read_baseline(file: Path) -> list[Leak]:
    leaks = []
    for number, line in enumerate(_NEWLINE.split(_decode(file, _read(file))), 1):
        line = line.strip().lstrip("\ufeff")  # files that were joined have a mark in the middle
        if not line or line.startswith("#"):
            continue
        if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
            raise InputError(f"{file}: line {number} is part of a merge conflict; keep the lines of both sides")
        if not _ENTRY.match(line):
            found = printable(line[:60])
            raise InputError(f"{file}: line {number} should start with a fingerprint like 1:0123456789abcdef: {found}")
        try:
            leaks.append(_parse(line))
        except InputError as error:
            raise InputError(f"{file}: line {number}: {error}") from None
    return leaks


def _parse(line: str) -> Leak:
    body, _, remark = line.partition("#")
    fingerprints, fields = tuple(_FINGERPRINT.findall(body.lower())), dict(_FIELD.findall(body))
    if not fields:
        size = _SIZE_IN_REMARK.search(remark)
        return Leak(fingerprints, parse_bytes(size[1]) if size else 0, remark=remark.strip())
    each, total = (parse_bytes(fields.get(name, "0")) for name in ("each", "total"))
    lines = tuple(filter(None, fields.get("lines", "").split(",")))
    return Leak(fingerprints, each, total, lines, remark.strip())


def extend_baseline(file: Path, leaks: Iterable[Leak]) -> None:
    """Append in the file's own encoding. Nothing is removed, so a run of a few tests loses no entry."""
    data = _read(file) if file.exists() else b""
    if data:
        read_baseline(file)  # a file that has gone bad since the start is left alone
    lines = sorted(map(str, leaks))
    if lines or not file.exists():
        text = _decode(file, data)
        newline = found[0] if (found := _NEWLINE.search(text)) else "\n"
        opening = [_HEADING] if not text else [] if text.endswith(("\n", "\r")) else [""]
        added = newline.join([*opening, *lines, ""]).encode(_bare_encoding(data), "backslashreplace")
        try:
            write_atomically(file, data + added)
        except OSError as error:
            raise InputError(f"cannot write the baseline {file}: {error.strerror}") from None


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"the baseline {file} does not exist; --letgo-update-baseline makes it") from None
    except OSError as error:
        raise InputError(f"cannot read the baseline {file}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"the baseline {file} is larger than {MAX_BYTES >> 20} MiB")
    return data


def _decode(file: Path, data: bytes) -> str:
    """Fingerprints are ASCII, so a remark in some other encoding does no harm."""
    text = data.decode(_encoding_of(data), "replace").removesuffix("\x1a")
    if "\0" in text:
        raise InputError(f"the baseline {file} is not text, or is UTF-16 with no byte order mark; save it as UTF-8")
    return text


def _bare_encoding(data: bytes) -> str:
    """The file's encoding, in the form that writes no mark."""
    name = _encoding_of(data).removesuffix("-sig")
    return name if name == "utf-8" else f"{name}-{'le' if data.startswith(codecs.BOM_UTF16_LE) else 'be'}"


def _encoding_of(data: bytes) -> str:
    return next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
