"""Reads a file as Python would, and keeps what it takes to write it back the way it was saved."""

import ast
import codecs
import io
import os
import re
import tokenize
import warnings
from dataclasses import dataclass

MAX_SOURCE_BYTES = 16 << 20
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")  # str.splitlines also splits where Python does not


class Unreadable(Exception):
    def __init__(self, message: str, line: int = 1, cell: int = 0) -> None:
        super().__init__(message)
        self.line, self.cell = line, cell


@dataclass(frozen=True)
class Source:
    data: bytes
    encoding: str
    lines: list[str]


def split_lines(text: str) -> list[str]:
    return _LINE.findall(text)


def read_bytes(path: str, limit: int) -> bytes:
    try:
        with open(path, "rb") as file:
            data = b"" if (large := os.fstat(file.fileno()).st_size > limit) else file.read(limit + 1)
    except OSError as error:
        raise Unreadable(f"cannot read the file: {error.strerror}") from None
    if large or len(data) > limit:
        raise Unreadable(f"the file is larger than {limit >> 20} MiB")
    return data


def read_source(path: str) -> Source:
    data = read_bytes(path, MAX_SOURCE_BYTES)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Unreadable("the file is saved as UTF-16, which Python does not read; save it as UTF-8")
    try:
        # The coding line is ASCII, but the rest of the first two lines need not be.
        head = re.sub(rb"\r\n?", b"\n", data[:4096])
        mark = codecs.BOM_UTF8 if head.startswith(codecs.BOM_UTF8) else b""
        encoding, _ = tokenize.detect_encoding(io.BytesIO(mark + re.sub(rb"[\x80-\xff]", b"", head)).readline)
        return Source(data, encoding, split_lines(data.decode(encoding)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"not valid {error.encoding}; save the file as UTF-8, or add a coding line", line) from None
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise Unreadable(f"bad coding line: {error}") from None


def parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except SyntaxError as error:
        raise Unreadable(f"cannot parse: {error.msg}", error.lineno or 1) from None
    except ValueError as error:
        raise Unreadable(f"cannot parse: {error}") from None
    except (RecursionError, MemoryError):
        raise Unreadable("cannot parse: nested too deeply") from None


def compiles(text: str) -> bool:
    """The compiler refuses some code that parses, such as one nested block too many."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, "<edited>", "exec", dont_inherit=True)
    except SyntaxError:
        return False
    return True
