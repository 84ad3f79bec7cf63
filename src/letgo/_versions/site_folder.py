"""Merges the distributions of a release into one folder, as an install would, and lays it over the environment."""

import os
import shutil
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from letgo._versions.cache import cached
from letgo._versions.installed import installed, module_files, recorded_files
from letgo._versions.installer import Installer
from letgo._versions.overlay import STRAYS, Overlay
from letgo._versions.release import Release, gather


def release_overlay(package: Requirement, version: Version, installer: Installer) -> Overlay:
    release = gather(package, version, installer)
    if not release.members:
        return Overlay()
    neighbours = list(_neighbours(release))
    parts = [*release.members.values(), *neighbours]
    key = "\n".join(f"{_folder(part)} {part.name} {part.version}" for part in parts)

    def merge(site: Path) -> None:
        for neighbour in neighbours:
            for file in recorded_files(neighbour):
                (site / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(_folder(neighbour) / file, site / file)
        for member in reversed(release.members.values()):
            shutil.copytree(_folder(member), site, copy_function=_share, dirs_exist_ok=True)

    site = cached("releases", f"{next(iter(release.members))}-{version}", key, merge)
    replaced = [installed()[name] for name in sorted(release.replaced) if name in installed()]
    roots = [site, *(site / inner for inner in _inner_roots(replaced) if (site / inner).is_dir())]
    return Overlay(
        site=str(site),
        first=tuple(map(str, roots)),
        hidden=tuple(file for distribution in replaced for file in module_files(distribution)),
        limits=release.limits,
    )


def _neighbours(release: Release) -> Iterator[metadata.Distribution]:
    """Installed distributions with files inside the release's packages. Python imports a package from one folder."""
    files = {file for member in release.members.values() for file in recorded_files(member)}
    folders = {parent for file in files for parent in file.parents if parent.parts and parent.parts[0] not in STRAYS}
    packages = {file.parent for file in files if file.name == "__init__.py"} & folders
    tops = {folder.parts[0] for folder in folders}
    for name, distribution in installed().items():
        rows = (distribution.read_text("RECORD") or "").splitlines()
        if name in release.replaced or not any(row.partition("/")[0] in tops for row in rows):
            continue
        for file in recorded_files(distribution):
            if not packages.isdisjoint(file.parents) or (file.name == "__init__.py" and file.parent in folders):
                yield distribution
                break


def _inner_roots(replaced: list[metadata.Distribution]) -> set[Path]:
    """Folders inside site-packages that the .pth file of some other distribution has put on the path."""
    sites = {_folder(distribution) for distribution in replaced}
    return {Path(entry).relative_to(site) for entry in sys.path for site in sites if site in Path(entry).parents}


def _folder(distribution: metadata.Distribution) -> Path:
    return Path(str(distribution.locate_file("")))


def _share(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)  # writing over a hard link would change the cached original
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
