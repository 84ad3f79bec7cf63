"""Writes a file whole or not at all."""

import contextlib
import os
import re
import shutil

from letgo._model.files import open

_STREAMS = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d{1,9})")


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    # A pipe or device cannot be replaced, and the log that a descriptor leads to must not be.
    descriptor = _DESCRIPTOR.fullmatch(_STREAMS.get(os.fspath(path), os.fspath(path)))
    if descriptor or (os.path.exists(path) and not os.path.isfile(path)):
        with open(int(descriptor[1]) if descriptor else path, "wb", closefd=not descriptor) as stream:
            stream.write(data)
        return
    folder, name = os.path.split(os.path.realpath(path))
    target = os.path.join(folder, name)
    draft = os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}.part")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename == draft:  # a name that the caller has never seen
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
