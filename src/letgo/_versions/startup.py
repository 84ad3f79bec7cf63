"""Makes a Python process import another version of the code. `overlay.py` installs it as `sitecustomize`.

It runs before the user's program, in its children too, so it imports nothing from letgo. Putting a folder first on
`sys.path` is not enough: editable installs, the working directory and pytest all get ahead of it, and a module that
only today's code has would still be found behind it.
"""

from __future__ import annotations

import json
import os
import site
import sys
from collections.abc import Sequence
from importlib import machinery, util
from importlib.machinery import FileFinder, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
_ENDINGS = (os.sep + "__init__.py", *machinery.all_suffixes())


def _within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


class Rules:
    """The fields of `Overlay`, applied to paths and modules."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.hidden = frozenset(plan["hidden"])
        self.foreign = sys.stdlib_module_names | set(plan["strays"])  # a backport must not displace the real module
        self.roots: list[str] = [entry for entry in plan["first"] if plan["site"] and _within(entry, plan["site"])]

    def move(self, path: str) -> str:
        """Where a path of the work tree is in its stand-in."""
        root, real = self.plan["work_tree"], os.path.realpath(path)
        if not root or not _within(real, root) or any(_within(real, kept) for kept in self.plan["kept"]):
            return path
        inside = os.path.relpath(real, root)
        if {"site-packages", "dist-packages"} & set(inside.split(os.sep)):
            return path
        return os.path.normpath(os.path.join(self.plan["stand_in"], inside))

    def hides(self, name: str, file: str) -> bool:
        return os.path.realpath(file) in self.hidden or (self._owns(name) and not _within(file, self.plan["site"]))

    def _owns(self, name: str) -> bool:
        """Whether it is an outermost module of the release. A namespace package is shared with the environment."""
        parts = name.split(".")
        for root in self.roots if parts[0] not in self.foreign else ():
            for depth in range(1, len(parts) + 1):
                stem = os.path.join(root, *parts[:depth])
                if any(os.path.isfile(stem + ending) for ending in _ENDINGS):
                    return depth == len(parts)
        return False

    def settle(self, spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec is None or not spec.has_location or spec.origin is None:
            return spec
        origin = self.move(spec.origin)
        if self.hides(spec.name, origin):
            return None
        if origin == spec.origin:
            return spec
        stem = os.path.splitext(origin)[0].removesuffix(os.sep + "__init__")
        for file in (origin, stem + ".py", os.path.join(stem, "__init__.py")):  # a module may have become a package
            if os.path.isfile(file):
                return util.spec_from_file_location(spec.name, file)
        return None


class FolderFinder(FileFinder):
    def __init__(self, path: str, rules: Rules) -> None:
        super().__init__(path, *_LOADERS)
        self._rules = rules

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        return self._rules.settle(super().find_spec(fullname, target))


class SettledFinder:
    """Wraps the import hook of an editable install."""

    def __init__(self, finder: Any, rules: Rules) -> None:
        self._finder, self._rules = finder, rules

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        return self._rules.settle(self._finder.find_spec(name, path, target))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)


class PinnedFinder:
    """Finds today's tests, where they live inside a package that has been replaced."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        return util.spec_from_file_location(name, self._files[name]) if name in self._files else None


def _lay_over(rules: Rules) -> None:
    def hook(entry: str) -> FolderFinder:
        moved = rules.move(entry)
        if not os.path.isdir(moved) and not os.path.isdir(entry):
            raise ImportError("not a folder", path=entry)
        return FolderFinder(moved, rules)

    plan = rules.plan
    for name, module in list(sys.modules.items()):  # a .pth file may have imported today's version already
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and (rules.hides(name, file) or rules.move(file) != file):
            del sys.modules[name]
    sys.path_hooks.insert(0, hook)
    sys.path_importer_cache.clear()
    standard = (machinery.BuiltinImporter, machinery.FrozenImporter, PathFinder)
    sys.meta_path[:] = [
        finder if finder in standard or not hasattr(finder, "find_spec") else SettledFinder(finder, rules)
        for finder in sys.meta_path
    ]
    sys.meta_path.insert(0, PinnedFinder(plan["pinned"]))

    path = [rules.move(entry) for entry in sys.path]
    # Ahead of what is installed, but behind the standard library, as an installed package would be.
    start = path.index(os.path.dirname(os.__file__)) + 1 if os.path.dirname(os.__file__) in path else 0
    first = list(plan["first"])
    sys.path[:] = [*path[:start], *first, *path[start:]]
    if plan["site"]:
        site.addsitedir(plan["site"])
        rules.roots = [entry for entry in sys.path if _within(entry, plan["site"])]
        first = list(dict.fromkeys(rules.roots + first))
        path += [entry for entry in sys.path if entry not in path and entry not in first]
    sys.path[:] = [*path[:start], *first, *path[start:], *plan["last"]]


def _start() -> None:
    try:
        with open(os.path.join(HERE, "plan.json"), encoding="utf-8") as file:
            plan = json.load(file)
        if os.path.realpath(sys.prefix) == plan["prefix"]:  # a child may be some other Python
            _lay_over(Rules(plan))
    except Exception as error:
        # Python would go on, and the wrong version would be judged.
        print(f"letgo could not switch versions: {error!r}", file=sys.stderr, flush=True)
        os._exit(4)
    theirs = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if os.path.abspath(entry) != HERE])
    if theirs and theirs.loader:
        theirs.loader.exec_module(util.module_from_spec(theirs))


if __name__ == "sitecustomize":
    _start()
