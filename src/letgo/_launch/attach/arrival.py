"""The first Python that `attach` runs in its target, on the thread that native/heap/entry.c started.

It is run, not imported, and imports only what every Python has loaded at its start.
"""

import _imp
import os
import posix
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STATUS = b"status"  # as in exchange.py, which cannot be imported yet
_EXIT_SECONDS = 30.0


def arrive(script: bytes, folder: bytes, kept: "dict[str, Any]") -> None:
    """`kept` lasts from one visit to the next."""
    status = posix.lstat(folder)  # it is gone if the command has stopped waiting
    if status.st_uid != posix.geteuid() or status.st_mode != 0o40700:
        return
    if kept.get("visitor") == posix.getpid():
        _tell(folder, "failed: another `letgo attach` is at work in it; try again when that has ended")
        return
    kept["visitor"] = posix.getpid()
    outcome = "done"
    try:
        _tell(folder, "arrived")
        _visit(os.fsdecode(script), os.fsdecode(folder), kept)
    except BaseException as error:
        outcome = f"failed: {error}" if type(error).__name__ == "InputError" else f"failed: {error!r}"
    finally:
        del kept["visitor"]
        _tell(folder, outcome)


def _visit(script: str, folder: str, kept: "dict[str, Any]") -> None:
    """A program that exits meanwhile waits: Python would end this thread with its locks held."""
    package = os.path.dirname(os.path.dirname(os.path.dirname(script)))
    if "atexit" not in kept:
        kept["atexit"], kept["_thread"] = _built_in("atexit"), _built_in("_thread")
    process, exiting, staying = posix.getpid(), [], kept["_thread"].allocate_lock()

    def wait() -> None:
        exiting.append(True)
        staying.acquire(timeout=_EXIT_SECONDS if posix.getpid() == process else 0)

    with staying:
        kept["atexit"].register(wait)
        try:
            if "stay" not in kept:
                kept["stay"] = _private_imports(package)["load_beside_program"](package, "letgo._launch.attach.stay")
            kept["stay"].stay(folder, lambda: bool(exiting))
        finally:
            kept["atexit"].unregister(wait)


def _built_in(name: str) -> "Any":
    """An instance that the program has not patched."""
    module = _imp.create_builtin(ModuleSpec(name, None))
    _imp.exec_builtin(module)
    return module


def _private_imports(package: str) -> "dict[str, Any]":
    name, path = "letgo_private_imports", os.path.join(package, "_launch", "private_imports.py")
    code, namespace = SourceFileLoader(name, path).get_code(name), {"__name__": name}
    assert code
    exec(code, namespace)
    return namespace


def _tell(folder: bytes, text: str) -> None:
    descriptor = posix.open(folder + b"/" + STATUS, posix.O_WRONLY | posix.O_APPEND | posix.O_NOFOLLOW)
    try:
        posix.write(descriptor, ascii(text).encode() + b"\n")
    finally:
        posix.close(descriptor)
