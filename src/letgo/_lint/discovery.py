"""Turns the paths on the command line into files, each with its project's settings."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from letgo._lint.config import Config, read_config
from letgo._model.errors import InputError

_SUFFIXES = (".py", ".pyw", ".ipynb")
_NOT_THE_PROJECT = frozenset({"__pycache__", "node_modules", "site-packages", "dist-packages"})
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


@dataclass
class Selection:
    files: dict[str, Config] = field(default_factory=dict)
    excluded: int = 0
    locked: list[OSError] = field(default_factory=list)  # folders that could not be listed


def find_files(paths: Sequence[str]) -> Selection:
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"no such file or folder: {path}")
    finder = _Finder()
    for path in paths:
        if not os.path.isdir(path):
            finder.add(path)
        elif not finder.excludes(path, path):
            finder.search(path)
    found = finder.found
    if not (found.files or found.excluded or found.locked):
        raise InputError(f"no Python files or notebooks in {', '.join(paths)}")
    return found


def walk_sources(
    top: str, skips: Callable[[str, str], bool] = lambda path, folder: False, locked: list[OSError] | None = None
) -> Iterator[str]:
    """The Python files and notebooks under a folder, without hidden ones and environments."""
    for folder, inner, names in os.walk(top, onerror=None if locked is None else locked.append):
        paths = ((name, os.path.join(folder, name)) for name in sorted(inner))
        inner[:] = [name for name, path in paths if _is_the_projects(name, path) and not skips(path, folder)]
        for name in sorted(names):
            path = os.path.join(folder, name)
            if name.lower().endswith(_SUFFIXES) and not name.startswith(".") and os.path.isfile(path):
                yield path


def _is_the_projects(name: str, path: str) -> bool:
    if name.startswith(".") or name in _NOT_THE_PROJECT:
        return False
    return not any(os.path.exists(os.path.join(path, mark)) for mark in _ENVIRONMENT_MARKS)


class _Finder:
    def __init__(self) -> None:
        self.found = Selection()
        self._configs: dict[str, Config] = {}
        self._seen: set[str] = set()

    def search(self, top: str) -> None:
        for path in walk_sources(top, self.excludes, self.found.locked):
            self.add(path)

    def add(self, path: str) -> None:
        folder, real = os.path.dirname(path), os.path.realpath(path)
        if real not in self._seen and not self.excludes(path, folder):
            self._seen.add(real)
            self.found.files[path.removeprefix(f".{os.sep}")] = self._config(folder)

    def excludes(self, path: str, folder: str) -> bool:
        excluded = self._config(folder).excludes(path)
        self.found.excluded += excluded
        return excluded

    def _config(self, folder: str) -> Config:
        folder = os.path.abspath(folder)
        if folder not in self._configs:
            above = self._configs.get(os.path.dirname(folder))
            inherits = above and not os.path.exists(os.path.join(folder, "pyproject.toml"))
            self._configs[folder] = above if above and inherits else read_config(folder)
        return self._configs[folder]
