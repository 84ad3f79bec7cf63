"""Finds the pickle in a file, or says what the file is instead."""

import contextlib
import gzip
import io
import os
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from letgo._formats.snapshot.confinement import Allowance
from letgo._model.errors import ForeignFileError, InputError
from letgo._model.units import GIB, KIB, MIB, format_bytes

MAX_BYTES = 16 * GIB  # after unpacking
MAX_RATIO, RATIO_FROM = 250, 8 * MIB  # real snapshots pack to between a 5th and a 50th
MAX_VALUE = 16 * MIB  # one string; also the longest that the unpickler may ask for at once
CHECKPOINT = "this is a model checkpoint, not a memory snapshot; write one with torch.cuda.memory._dump_snapshot()"

_BOMB_SAMPLE, _CHUNK = 64 * MIB, 64 * KIB
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_PICKLE_STARTS = (b"\x80", b"(dp", b"(lp", b"}q", b"]q")  # protocol 2 and later; 0; 1
_ARCHIVES = {b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7z", _GZIP: "gzip"}


@contextlib.contextmanager
def open_pickle(path: str, allowance: Allowance) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as opened:
        file = opened.enter_context(open(path, "rb"))
        size = os.fstat(file.fileno()).st_size
        if size > MAX_BYTES:
            raise InputError(_too_large())
        packed = _Counted(file)
        outer = io.BufferedReader(packed)
        stream: Any = outer
        if outer.peek(4).startswith(_GZIP):
            stream = opened.enter_context(gzip.GzipFile(fileobj=outer))
        elif outer.peek(4).startswith(_ZIP):
            stream = opened.enter_context(_only_member(outer))

        def advance(count: int) -> None:
            allowance.bytes_read = count
            if count > MAX_BYTES:
                raise InputError(_too_large())
            if count > RATIO_FROM and count > MAX_RATIO * packed.count:
                raise InputError(f"it unpacks to over {MAX_RATIO} times its size: a gzip bomb, not a memory snapshot")
            share = f", {min(packed.count / size, 1):.0%}" if size else ""
            allowance.renew(f"reading {os.path.basename(path)}: {format_bytes(count)}{share}")

        unpacked = io.BufferedReader(_Counted(stream, advance), MIB)
        _require_pickle(unpacked.peek(512)[:512])
        try:
            yield unpacked
        except (MemoryError, _HugeValue):
            # A bomb may fail here before its ratio shows. Reading on names it.
            for _ in range(0 if stream is outer else _BOMB_SAMPLE // _CHUNK):
                unpacked.read(_CHUNK)
            raise
        if stream is not outer:
            unpacked.read(1)  # the checksum is tested at the end of the stream


class _HugeValue(InputError):
    pass


class _Counted(io.RawIOBase):
    def __init__(self, stream: Any, advance: Callable[[int], None] = lambda count: None) -> None:
        self._stream, self._advance = stream, advance
        self.count = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._stream.seekable())

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))

    def tell(self) -> int:
        return int(self._stream.tell())

    def readinto(self, buffer: Any) -> int:
        if len(buffer) > MAX_VALUE:
            raise _HugeValue(f"it holds a single value of over {format_bytes(MAX_VALUE)}, as no memory snapshot does")
        count = int(self._stream.readinto(buffer))
        self.count += count
        self._advance(self.count)
        return count


def _only_member(file: IO[bytes]) -> Any:
    """torch.save(snapshot) gives a zip with a pickle and no tensors; so does zipping one file."""
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise InputError("this is a cut-off zip archive, perhaps a model checkpoint; not a memory snapshot") from None
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    saved = [name for name in names if name.endswith("/data.pkl")]
    if saved and any(name.startswith(saved[0].removesuffix(".pkl") + "/") for name in names):
        raise ForeignFileError(CHECKPOINT)
    if len(saved or names) != 1:
        raise ForeignFileError(f"this is a zip archive of {len(names)} files; unpack it, and give letgo the folder")
    return archive.open((saved or names)[0])


def _require_pickle(head: bytes) -> None:
    if not head:
        raise InputError("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if head[4:10] == b'\0\0\0\0{"' or head.startswith((b"GGUF", b"\x93NUMPY")):
        raise ForeignFileError(CHECKPOINT)
    if head.startswith(_PICKLE_STARTS):
        return
    if head[257:262] == b"ustar":
        raise ForeignFileError("this is a tar archive; unpack it, and give letgo the folder")
    for magic, name in _ARCHIVES.items():
        if head.startswith(magic):
            raise InputError(f"it is packed with {name}; unpack it first (letgo opens one layer of gzip or zip)")
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not head.strip(b"\0"):
        raise InputError("it holds only zeros: a write that never finished, or a gzip bomb")
    kind = {b"<": "an HTML page", b"{": "JSON", b"[": "JSON"}.get(text[:1], "some other kind of file")
    raise ForeignFileError(f"this is {kind}, not a letgo capture or a PyTorch memory snapshot")


def _too_large() -> str:
    return f"it is over the limit of {MAX_BYTES // GIB} GiB; record with a smaller max_entries"
