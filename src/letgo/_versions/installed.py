"""What the user's environment has installed, from its metadata."""

import configparser
import functools
import json
import os
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

_MODULE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")


@functools.cache
def installed() -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    for distribution in metadata.distributions():
        # An interrupted install leaves a folder with no metadata.
        for name in distribution.metadata.get_all("Name") or ():
            found.setdefault(canonicalize_name(name), distribution)
    return found


def satisfies(distribution: metadata.Distribution | None, requirement: Requirement) -> bool:
    try:
        return distribution is not None and requirement.specifier.contains(distribution.version, prereleases=True)
    except InvalidVersion:
        return not requirement.specifier


def requirements_of(distribution: metadata.Distribution) -> Iterator[Requirement]:
    for line in distribution.requires or ():
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue  # old releases have lines such as `numpy>=1.17.*`; the import will show if it was needed


def recorded_files(distribution: metadata.Distribution) -> list[Path]:
    """Relative to the folder it is installed in; without scripts, bytecode caches and metadata."""
    return [
        Path(file)
        for file in distribution.files or ()
        if file.parts[0] not in ("..", "/")
        and not file.parts[0].endswith((".dist-info", ".egg-info"))
        and "__pycache__" not in file.parts
        and os.path.isfile(str(distribution.locate_file(file)))
    ]


def module_files(distribution: metadata.Distribution) -> list[str]:
    files = (file for file in recorded_files(distribution) if file.suffix in _MODULE_SUFFIXES)
    return [os.path.realpath(str(distribution.locate_file(file))) for file in files]


def installed_from(root: Path) -> Iterator[metadata.Distribution]:
    """Copies of the project at `root` that a plain `pip install` made. They would hide every commit's code."""
    project = canonicalize_name(_project_name(root))
    for name, distribution in installed().items():
        origin = _origin(distribution)
        url = urlsplit(origin.get("url", ""))
        local = "dir_info" in origin and Path(unquote(url.path)).resolve().is_relative_to(root)
        copied = distribution.read_text("RECORD") and not origin.get("dir_info", {}).get("editable")
        if copied and (local or name == project) and any(f.suffix == ".py" for f in recorded_files(distribution)):
            yield distribution


def _origin(distribution: metadata.Distribution) -> dict[str, Any]:
    try:
        return dict(json.loads(distribution.read_text("direct_url.json") or "{}"))
    except ValueError:
        return {}


def _project_name(root: Path) -> str:
    try:
        settings = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8-sig"))
        return str((settings.get("project") or settings["tool"]["poetry"])["name"])
    except (OSError, ValueError, KeyError):
        parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read(root / "setup.cfg", encoding="utf-8-sig")
        return parser["metadata"]["name"]
    except (configparser.Error, ValueError, KeyError):
        return ""
