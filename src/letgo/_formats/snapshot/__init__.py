"""Reads a PyTorch memory snapshot. It is a pickle from someone else's machine: no global is resolved, no code runs."""

import os
from collections.abc import Callable
from typing import NoReturn

from letgo._formats.snapshot import _reader
from letgo._formats.snapshot.confinement import Allowance, confined
from letgo._formats.snapshot.layout import read_layout
from letgo._formats.snapshot.source import CHECKPOINT, open_pickle
from letgo._model.errors import ForeignFileError, InputError
from letgo._model.history import Snapshot

_LEGACY_CHECKPOINT = 0x1950A86A20F9469CFC6C  # the first pickle in a file of the old torch.save
_TENSOR_MODULES = ("torch", "numpy", "collections")


def load(path: str | os.PathLike[str], progress: Callable[[str], None] = lambda message: None) -> Snapshot:
    name = os.fspath(path)
    try:
        return confined(lambda allowance: _read(name, allowance), progress)
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None


def _refuse_global(module: object, name: object) -> NoReturn:
    if type(module) is not str or type(name) is not str:  # a persistent id, which is how torch.save stores a tensor
        raise ForeignFileError(CHECKPOINT)
    hint = ", as a model checkpoint does" if module.partition(".")[0] in _TENSOR_MODULES else ""
    raise ForeignFileError(
        f"this pickle names the global {module[:60]}.{name[:60]}{hint}; a memory snapshot is plain data,"
        " and letgo runs no code from a file"
    )


def _read(path: str, allowance: Allowance) -> Snapshot:
    try:
        with open_pickle(path, allowance) as stream:
            data = _reader.load(stream, _refuse_global)
    except (InputError, MemoryError):
        raise
    except EOFError:
        raise InputError("the file is cut off") from None
    except Exception as error:  # the reader, gzip and zipfile raise a dozen kinds between them
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read it: {error.strerror}") from None
        reason = " ".join(str(error)[:100].split())
        raise InputError(f"the file is damaged: {reason}") from None
    if type(data) is int and data == _LEGACY_CHECKPOINT:
        raise ForeignFileError(CHECKPOINT)
    allowance.keep(data)
    return read_layout(data, allowance)
