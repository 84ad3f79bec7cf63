"""Finds the files under the given paths, and the kind of each."""

import os
import stat
from collections.abc import Iterator, Sequence

from letgo._cli.inputs.kind import FileKind
from letgo._model.errors import InputError

MAX_ENTRIES, MAX_DEPTH = 1_000_000, 8
_NOT_OURS = frozenset({"site-packages", "node_modules", "__pycache__", "__MACOSX"})


def find_files(paths: Sequence[str], kinds: Sequence[FileKind]) -> dict[FileKind, list[str]]:
    """A file that no kind claims goes to the last, whose reader says what it is."""
    suffixes = tuple(suffix for kind in kinds for suffix in kind.suffixes)
    found: dict[FileKind, list[str]] = {}
    seen = set()
    for path in paths:
        files = list(_walk(path, suffixes)) if stat.S_ISDIR(_status(path).st_mode) else [path]
        if not files:
            raise InputError(f"{path}: this folder has no file named {', '.join('*' + one for one in suffixes)}")
        for file in files:
            if (real := os.path.realpath(file)) not in seen:
                seen.add(real)
                found.setdefault(_kind_of(file, kinds), []).append(file)
    return found


def _status(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _walk(top: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        if error.filename == top:
            raise InputError(f"{top}: {error.strerror}")

    entries = 0
    for folder, folders, names in os.walk(top, onerror=refuse):
        entries += len(folders) + len(names)
        if entries > MAX_ENTRIES:
            raise InputError(f"{top}: over {MAX_ENTRIES:,} files lie under this folder; name a smaller one")
        deep = folder[len(top) :].count(os.sep) >= MAX_DEPTH
        hidden = (name for name in folders if name.startswith(".") and "letgo" not in name)
        folders[:] = [] if deep else sorted(set(folders).difference(hidden, _NOT_OURS), key=_in_order)
        for name in sorted(names, key=_in_order):
            path = os.path.join(folder, name)
            if name.lower().endswith(suffixes) and not name.startswith(".") and os.path.isfile(path):
                yield path


def _in_order(name: str) -> tuple[int, str]:
    """step9 before step10."""
    return len(name), name


def _kind_of(path: str, kinds: Sequence[FileKind]) -> FileKind:
    head = b""
    if os.path.isfile(path):  # a pipe can be read only once
        try:
            with open(path, "rb") as file:
                head = file.read(max(len(kind.magic) for kind in kinds))
        except OSError:
            pass  # its reader will say why
    by_content = (kind for kind in kinds if kind.magic and head.startswith(kind.magic))
    by_name = (kind for kind in kinds if path.lower().endswith(kind.suffixes))
    return next(by_content, None) or next(by_name, kinds[-1])
