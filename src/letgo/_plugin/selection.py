"""Whether the command line takes in the whole suite."""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import pytest


def selects_every_file(config: pytest.Config) -> bool:
    if any(config.getoption(name, None) for name in ("ignore", "ignore_glob", "lf")):
        return False
    if config.args_source is config.ArgsSource.TESTPATHS:
        return True
    chosen = [Path(os.path.abspath(config.invocation_params.dir / name)) for name in config.args]
    if not all(map(os.path.exists, chosen)):  # a node id, or a module's name
        return False
    return all(any(map(file.is_relative_to, chosen)) for file in _test_files(config))


def _test_files(config: pytest.Config) -> Iterator[Path]:
    """The files that a bare `pytest` in the root folder would collect."""
    root, names, skipped = config.rootpath, config.getini("python_files"), config.getini("norecursedirs")
    tops = [top for path in config.getini("testpaths") for top in glob.glob(path, root_dir=root, recursive=True)]
    for top in [root / top for top in tops] or [root]:
        if top.is_file():
            yield top
        for folder, inner, files in os.walk(top):
            is_environment = "pyvenv.cfg" in files or "conda-meta" in inner
            inner[:] = [name for name in inner if not is_environment and not _matches(Path(folder, name), skipped)]
            yield from (Path(folder, name) for name in files if _matches(Path(folder, name), names))


def _matches(path: Path, patterns: list[str]) -> bool:
    return any(fnmatch(str(path), f"*/{one}") if "/" in one else fnmatch(path.name, one) for one in patterns)
