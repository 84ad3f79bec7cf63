"""A pytest node, and which files belong to the test rather than to the code it tests."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from letgo._model.errors import InputError

_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_SUITES = (re.compile(r"tests?"), re.compile(r"testing|\w*[_-]tests?|unittests?"))
_TEST_FILE = re.compile(r"(test_.*|.*_test|conftest)\.py")


@dataclass(frozen=True)
class Node:
    path: Path
    selector: str  # "::TestClass::test_name[case]", or ""

    @classmethod
    def parse(cls, text: str) -> "Node":
        file, colons, rest = text.partition("::")
        if not os.path.exists(file):
            raise InputError(f"no such test file: {file}")
        return cls(Path(file).resolve(), colons + rest)

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def files(self, root: Path) -> list[Path]:
        """The test's files and folders below `root`: its suite with helpers and data, conftests, pytest's settings."""
        folders = [folder for folder in (self.folder, *self.folder.parents) if folder.is_relative_to(root)]
        suites = [folder for name in _SUITES for folder in folders if name.fullmatch(folder.name) and folder != root]
        if suites:
            tests = suites[:1]
        else:  # tests that lie among the code
            tests = [*_test_files(self.folder, deep=self.path.is_dir()), *[self.path] * self.path.is_file()]
        return tests + [folder / name for folder in folders for name in ("conftest.py", *_SETTINGS)]

    def modules_in_package(self) -> Iterator[tuple[str, Path]]:
        """The names under which pytest imports these files, if they are inside a package."""
        top = self.folder
        while (top / "__init__.py").is_file() and top != top.parent:
            top = top.parent
        if top == self.folder:
            return
        for path in self.files(top):
            file = path / "__init__.py" if path.is_dir() else path
            if file.suffix == ".py" and file.is_file() and path.parent != top:
                yield ".".join(path.relative_to(top).with_suffix("").parts), file


def _test_files(top: Path, deep: bool) -> Iterator[Path]:
    for parent, folders, files in os.walk(top):
        yield from (Path(parent, name) for name in files if _TEST_FILE.fullmatch(name))
        folders[:] = [name for name in folders if deep and not name.startswith(".") and name != "site-packages"]
