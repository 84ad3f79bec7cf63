"""The user's source with the edits so far, indexed for the questions that an edit's safety raises."""

import ast
import copy
import difflib
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from letgo._edits.changes import Change
from letgo._edits.sources import Source, Unreadable, parse, read_source
from letgo._edits.splices import Layout
from letgo._lint.discovery import walk_sources
from letgo._lint.notebooks import read_notebook
from letgo._lint.scopes import Module, Scope
from letgo._lint.syntax import blocks
from letgo._model.errors import InputError
from letgo._model.places import library_of, short_path
from letgo._tracing import liveness

T = TypeVar("T")
MAX_FILES = 20_000  # that are searched for other readers of a name


class File:
    def __init__(self, path: str, lines: Sequence[str]) -> None:
        self.path, self.lines, self.text = path, list(lines), "".join(lines)

    @cached_property
    def module(self) -> Module:
        return Module(parse(self.text), self.lines)

    @cached_property
    def parses(self) -> bool:
        try:
            return bool(self.module)
        except Unreadable:  # Python cannot run it either
            return False

    @cached_property
    def defined(self) -> set[str]:
        """The names of its functions and classes, without the cost of parsing it."""
        return set(re.findall(r"(?:def|class)[\s\\]+(\w+)", self.text))

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.lines)

    def site_at(self, line: int, column: int | None = None) -> "Site | None":
        """The innermost statement on this line, or the one that starts at this column."""
        sites = (Site(self, scope, node) for scope in self.module.scopes for node in scope.statements)
        around = [site for site in sites if site.statement.lineno <= line <= (site.statement.end_lineno or 0)]
        exact = [site for site in around if (site.statement.lineno, site.statement.col_offset) == (line, column)]
        return max(exact or around, key=lambda site: (site.statement.lineno, site.statement.col_offset), default=None)


class Site(NamedTuple):
    """A node, with the scope and file that it is in."""

    file: File
    scope: Scope
    node: ast.AST

    @property
    def statement(self) -> ast.stmt:
        return self.node if isinstance(self.node, ast.stmt) else self.scope.statement_of(self.node)

    @property
    def parent(self) -> ast.AST:
        return self.scope.parents[self.node]

    @property
    def line(self) -> int:
        return getattr(self.node, "lineno", 0) or self.statement.lineno

    @property
    def block(self) -> list[ast.stmt]:
        """The statements among which its own stands."""
        return next(block for block in blocks(self.scope.parents[self.statement]) if self.statement in block)

    @property
    def flow(self) -> liveness.Scope:
        return _flow_of(self.scope.node)

    def at(self, node: ast.AST) -> "Site":
        return Site(self.file, self.scope, node)

    def quote(self) -> str:
        """For a message. Edits move lines, so it has the text and no number."""
        text = self.file.lines[self.line - 1].strip()
        return f"`{text[:70]}{'...' * (len(text) > 70)}` in {os.path.basename(self.file.path)}"


class Project:
    """`is_whole` says that the trial runs go to the program's end."""

    def __init__(self, root: Path, is_whole: bool = True) -> None:
        self.root, self.is_whole = root, is_whole
        self._began = time.time()
        self._sources: dict[str, Source] = {}
        self._files: dict[str, File] = {}
        self._edited: dict[str, File] = {}
        self._others: list[File] = []  # filled at the first search
        self._found: dict[object, list[Any]] = {}

    def file(self, path: str) -> File:
        if path in self._edited:
            return self._edited[path]
        if path not in self._files:
            source = read_source(path)
            if self._began < os.stat(path).st_ctime <= time.time():
                raise InputError(f"{short_path(path)} changed while the program ran; nothing was written")
            self._sources[path], self._files[path] = source, File(path, source.lines)
        return self._files[path]

    def with_lines(self, edited: Mapping[str, Sequence[str]]) -> "Project":
        new = copy.copy(self)
        new._found = {}
        new._edited = self._edited | {path: File(path, lines) for path, lines in edited.items()}
        return new

    def changes(self) -> list[Change]:
        return [Change(path, self._sources[path], file.lines) for path, file in sorted(self._edited.items())]

    def first_line(self, path: str, line: int) -> int:
        """The number that a line had before any edit."""
        if path not in self._edited:
            return line
        matcher = difflib.SequenceMatcher(None, self._sources[path].lines, self._edited[path].lines, autojunk=False)
        moves = (min(old + line - new, max(end, 1)) for _, old, end, new, stop in matcher.get_opcodes() if line <= stop)
        return next(moves, line)

    def mentioning(self, word: str, near: File) -> Iterator[tuple[File, Scope]]:
        """Every scope that may name it, in this file and in all of the user's."""
        return self.remembered(Project._mentioning, word, near)

    def remembered(self, search: Callable[["Project", str, File], Iterable[T]], word: str, near: File) -> Iterator[T]:
        """A search of the whole project, which following one value may ask for thousands of times."""
        key = search, word, near, len(self._files)
        if key not in self._found:
            self._found[key] = list(search(self, word, near))
        return iter(self._found[key])

    def _mentioning(self, word: str, near: File) -> Iterator[tuple[File, Scope]]:
        pattern = re.compile(rf"\b{re.escape(word)}\b")
        for file in self.files_with(word, near):
            yield from (
                (file, scope) for scope in file.module.scopes if word in (text := scope.text) and pattern.search(text)
            )

    def defining(self, name: str, near: File) -> Iterator[tuple[File, Scope]]:
        """The functions and classes of this name."""
        files = (file for file in self._searched(near) if name in file.defined and file.parses)
        return ((file, scope) for file in files for scope in file.module.scopes if scope.name == name)

    def files_with(self, text: str, near: File) -> Iterator[File]:
        return (file for file in self._searched(near) if text in file.text and file.parses)

    def _searched(self, near: File) -> Iterator[File]:
        return self.remembered(Project._all_files, "", near)

    def _all_files(self, _: str, near: File) -> Iterator[File]:
        if not self._others:
            self._others += self._read_all()
        known = {file.path: file for file in self._others} | self._files | self._edited | {near.path: near}
        return (file for file in known.values() if file is near or not install_folder(file.path))

    def _read_all(self) -> Iterator[File]:
        for count, path in enumerate(walk_sources(str(self.root))):
            if count == MAX_FILES:
                raise InputError(
                    f"{self.root} has over {MAX_FILES:,} Python files; start from the project's own folder"
                )
            try:
                lines = (read_notebook if path.endswith(".ipynb") else read_source)(path).lines
            except Unreadable:
                continue
            yield File(os.path.realpath(path), lines)


def project_root() -> Path:
    """The checkout that has the working directory, or else that directory."""
    here = Path.cwd()
    checkouts = (folder for folder in (here, *here.parents) if (folder / ".git").exists())
    return next((folder for folder in checkouts if folder != Path.home()), here)


@cache
def install_folder(path: str) -> str:
    """The folder into which a package's file was installed, or "" for one of the user's own."""
    if library_of(path):
        return path.removesuffix(short_path(path)).rstrip(os.sep) or os.sep
    for folder in Path(path).parents:  # as by `pip install --target`
        entry = os.fsencode(f"\n{Path(path).relative_to(folder)},")
        if any(entry in b"\n" + record.read_bytes() for record in folder.glob("*.dist-info/RECORD")):
            return str(folder)
    return ""


@cache
def _flow_of(node: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef) -> liveness.Scope:
    return liveness.Scope(node)
