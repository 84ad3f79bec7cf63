"""A scratch folder that stands in for the work tree: today's files, a commit's, or some of each."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from letgo._model.errors import InputError
from letgo._model.report import Limit
from letgo._versions.installed import installed_from, module_files, recorded_files
from letgo._versions.overlay import Overlay
from letgo._versions.process import Unusable
from letgo._versions.repository import Repository

MAX_FILES = 250_000
MAX_COPIED_FILES, MAX_COPIED_BYTES = 2_000, 64 << 20  # a larger file or folder, such as a data set, is linked
MAX_TOTAL_BYTES = 512 << 20  # and so is every file but Python source, once this much has been copied
_CACHES = frozenset({"__pycache__", ".git", ".pytest_cache", ".mypy_cache", ".ruff_cache"})


class StandIn:
    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._repository, self._root = repository, repository.root
        self._scratch = scratch
        self._folder = scratch / (self._root.name or "root")  # the folder's own name may be the package's
        self._tracked = frozenset(repository.tracked())
        self._untracked, self._ignored = repository.untracked(), repository.ignored()
        self._copied = 0
        if len(self._tracked) + len(self._untracked) + len(self._ignored) > MAX_FILES:
            raise InputError(f"{self._root} has more than {MAX_FILES:,} files, too many to copy")

    def of_today(self) -> Overlay:
        self._clear()
        self._add([*self._tracked, *self._untracked])
        return self._finish(())

    def of_commit(self, commit: str, todays: Iterable[Path] = (), untracked: bool = False) -> Overlay:
        """The commit's files, with the files and folders in `todays` as they are in the work tree."""
        self._clear()
        missing = self._repository.export(commit, self._folder)
        for path in _walk(self._folder):
            if path.is_symlink():
                link = os.readlink(path)
                path.unlink()
                self._link(path.relative_to(self._folder), link)
        names = [path.relative_to(self._root) for path in todays if path.is_relative_to(self._root)]
        for name in names:
            self._remove(name)
        self._add([file for file in self._tracked if not {file, *file.parents}.isdisjoint(names)])
        self._add(names + (self._untracked if untracked else []))
        # A submodule that is empty today as well is not needed to run the code.
        if needed := [name for name in missing if next((self._root / name).glob("*"), None)]:
            raise Unusable(f"the submodule {needed[0]} lacks the commit that this one records; fetch it")
        message = "the submodule {} is not checked out, so it was left empty"
        return self._finish(tuple(Limit("submodule_missing", message.format(name)) for name in missing))

    def _finish(self, limits: tuple[Limit, ...]) -> Overlay:
        self._add(self._ignored)  # built extensions, generated version files, data
        first: list[str] = []
        hidden: list[str] = []
        for distribution in installed_from(self._root):
            files = recorded_files(distribution)
            present = [path.relative_to(self._folder) for path in _walk(self._folder) if path.suffix == ".py"]
            source, today = _import_root(files, present), _import_root(files, self._tracked)
            if source is None or today is None:
                raise Unusable(f"{distribution.name} is installed as a copy, and its source was not found in git")
            first.append(str(self._folder / source))
            hidden += module_files(distribution)
            for file in files:
                if not (self._root / today / file).exists() and self._make_room(source / file):  # its build made it
                    shutil.copy2(str(distribution.locate_file(file)), self._folder / source / file)
        # An old commit may keep its packages in another place than the editable install names.
        last = tuple(str(path) for path in (self._folder, self._folder / "src") if path.is_dir())
        return Overlay(
            str(self._root), str(self._folder), hidden=tuple(hidden), first=tuple(first), last=last, limits=limits
        )

    def _add(self, names: Iterable[Path]) -> None:
        """Copy from the work tree whatever the stand-in does not have yet."""
        for name in names:
            source = self._root / name
            if _CACHES.intersection(name.parts) or source == self._scratch:
                continue
            if source.is_symlink():
                if self._make_room(name):
                    self._link(name, os.readlink(source))
            elif source.is_dir():
                self._add_folder(name)
            elif source.is_file() and self._make_room(name):
                size = source.stat().st_size
                fits = source.suffix == ".py" or size <= min(MAX_COPIED_BYTES, MAX_TOTAL_BYTES - self._copied)
                if fits and os.access(source, os.R_OK):
                    shutil.copy2(source, self._folder / name)
                    self._copied += size
                else:
                    (self._folder / name).symlink_to(source)

    def _add_folder(self, name: Path) -> None:
        source = self._root / name
        if name in self._tracked and (source / ".git").exists():
            submodule = Repository(source)
            self._add(name / file for file in submodule.tracked() + submodule.untracked() + submodule.ignored())
        elif not (self._folder / name).exists() and _too_large(source):
            if self._make_room(name):
                (self._folder / name).symlink_to(source)
        elif not (self._folder / name).is_symlink() and os.access(source, os.R_OK | os.X_OK):
            if self._make_room(name):
                (self._folder / name).mkdir()
            self._add([name / entry for entry in os.listdir(source)])

    def _link(self, name: Path, link: str) -> None:
        """Make a link that stays in the stand-in if it stayed in the work tree, and otherwise reaches the same file."""
        target = Path(os.path.normpath(self._root / name.parent / link))
        inside = target.is_relative_to(self._root)
        (self._folder / name).symlink_to(self._folder / target.relative_to(self._root) if inside else target)

    def _make_room(self, name: Path) -> bool:
        """Whether `name` is free. Never under a link, since writing there would reach the user's files."""
        if os.path.lexists(self._folder / name):
            return False
        for parent in reversed(name.parents):
            folder = self._folder / parent
            if folder.is_symlink() or folder.is_file():
                return False
            folder.mkdir(exist_ok=True)
        return True

    def _remove(self, name: Path) -> None:
        for part in [*reversed(name.parents), name]:
            path = self._folder / part
            if path.is_symlink() or path.is_file():
                path.unlink()
        if (self._folder / name).is_dir():
            shutil.rmtree(self._folder / name)

    def _clear(self) -> None:
        if self._folder.exists():
            shutil.rmtree(self._folder, ignore_errors=True)
        if self._folder.exists():  # the last run made something read-only
            self._folder.rename(self._scratch / os.urandom(8).hex())
        self._folder.mkdir()
        self._copied = 0


def _walk(folder: Path) -> Iterator[Path]:
    """Files, and links of any kind, which are not followed."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in files)
        yield from (Path(parent, name) for name in folders if os.path.islink(os.path.join(parent, name)))


def _too_large(folder: Path) -> bool:
    size = 0
    for count, path in enumerate(_walk(folder), 1):
        size += path.lstat().st_size
        if count > MAX_COPIED_FILES or size > MAX_COPIED_BYTES or path.name == "pyvenv.cfg":
            return True
    return False


def _import_root(installed: Iterable[Path], sources: Iterable[Path]) -> Path | None:
    """The shallowest folder that has one of the installed modules below it. `build/lib` is a stale copy."""
    wanted = {file.parts for file in installed if file.suffix == ".py"}
    roots = {
        Path(*file.parts[:depth])
        for file in sources
        for depth in range(len(file.parts))
        if file.parts[depth:] in wanted and "build" not in file.parts[:depth]
    }
    return min(roots, key=lambda root: (len(root.parts), root), default=None)
