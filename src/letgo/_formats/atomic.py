"""Writes a file whole or not at all."""

import contextlib
import os
import shutil


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device cannot be replaced
        with open(path, "ab") as stream:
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
