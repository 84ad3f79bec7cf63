"""The file of known leaks: a fingerprint on each line, and whatever people like after it."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path

from letgo._formats.atomic import write_atomically
from letgo._formats.settings import encoding_of
from letgo._model.errors import InputError
from letgo._render.terminal import printable

MAX_BYTES = 4 << 20
_HEADING = "# Known leaks, which fail no test. Delete a line once its leak is fixed."
_ENTRY = re.compile(r"""["']?(\d+:[0-9a-f]{16})["']?(?=$|[\s#,;])""", re.IGNORECASE)
_FINGERPRINT = re.compile(r"\b\d+:[0-9a-f]{16}\b", re.IGNORECASE)
_NEWLINE = re.compile(r"\r\n|\r|\n")


def read_baseline(file: Path) -> frozenset[str]:
    fingerprints = set()
    for number, line in enumerate(_NEWLINE.split(_decode(file, _read(file))), 1):
        line = line.strip().lstrip("\ufeff")  # files that were joined have a mark in the middle
        if not line or line.startswith("#"):
            continue
        if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
            raise InputError(f"{file}: line {number} is part of a merge conflict; keep the lines of both sides")
        if not _ENTRY.match(line):
            found = printable(line[:60])
            raise InputError(f"{file}: line {number} should start with a fingerprint like 1:0123456789abcdef: {found}")
        fingerprints.update(_FINGERPRINT.findall(line.partition("#")[0].lower()))
    return frozenset(fingerprints)


def extend_baseline(file: Path, leaks: Mapping[str, str]) -> int:
    """Add the fingerprints that it lacks, with their remarks, and say how many. A run of a few tests removes none."""
    data = _read(file) if file.exists() else b""
    known = read_baseline(file) if data else frozenset()
    lines = [f"{name}  # {printable(remark)}" for name, remark in sorted(leaks.items()) if name not in known]
    if lines or not file.exists():
        text = _decode(file, data)
        newline = found[0] if (found := _NEWLINE.search(text)) else "\n"
        opening = [_HEADING] if not text else [] if text.endswith(("\n", "\r")) else [""]
        added = newline.join([*opening, *lines, ""]).encode(_bare_encoding(data), "backslashreplace")
        try:
            write_atomically(file, data + added)
        except OSError as error:
            raise InputError(f"cannot write the baseline {file}: {error.strerror}") from None
    return len(lines)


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
    text = data.decode(encoding_of(data), "replace").removesuffix("\x1a")
    if "\0" in text:
        raise InputError(f"the baseline {file} is not text, or is UTF-16 with no byte order mark; save it as UTF-8")
    return text


def _bare_encoding(data: bytes) -> str:
    """The file's encoding, in the form that writes no mark."""
    name = encoding_of(data).removesuffix("-sig")
    return name if name == "utf-8" else f"{name}-{'le' if data.startswith(codecs.BOM_UTF16_LE) else 'be'}"
