"""Chooses the distributions that make up one release: itself, its companions, and what the environment lacks.

pip's own resolver cannot be asked. With `--target` it ignores what is installed, and would download torch.
"""

from collections import deque
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from letgo._model.errors import InputError
from letgo._model.report import Limit
from letgo._versions.cache import cached
from letgo._versions.installed import installed, requirements_of, satisfies
from letgo._versions.installer import Installer
from letgo._versions.process import Unusable

MAX_DISTRIBUTIONS = 200
NEVER_REPLACED = frozenset({"torch"})


@dataclass(frozen=True)
class Release:
    members: dict[str, metadata.Distribution]  # each in a cached folder of its own; the package itself is first
    replaced: frozenset[str]  # the installed distributions that must not show through
    limits: tuple[Limit, ...]


def parse_package(text: str) -> Requirement:
    """NAME, or NAME[EXTRA,...]."""
    try:
        package = Requirement(text)
    except InvalidRequirement:
        raise InputError(f"{text!r} is not a package name") from None
    if package.specifier or package.url or package.marker:
        raise InputError(f"{text!r} is not a package name: give NAME or NAME[EXTRA]")
    return package


def parse_version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise InputError(f"{text!r} is not a version") from None


def gather(package: Requirement, version: Version, installer: Installer) -> Release:
    top = canonicalize_name(package.name)
    exact = Requirement(f"{package}=={version}")
    if top in NEVER_REPLACED and satisfies(installed().get(top), exact):
        return Release({}, frozenset(), ())
    members: dict[str, metadata.Distribution] = {}
    ranges: dict[str, SpecifierSet] = {}
    expanded: set[tuple[str, str, frozenset[str]]] = set()
    limits: dict[str, Limit] = {}
    queue = deque([exact])
    while queue:
        need = queue.popleft()
        name = canonicalize_name(need.name)
        ranges[name] = ranges.get(name, SpecifierSet()) & need.specifier
        if name in NEVER_REPLACED and name != top:
            if not satisfies(have := installed().get(name), need):
                instead = f"ran with the installed {have.version}" if have else "it is not installed"
                limits[name] = Limit("torch_kept", f"{exact} asks for {name}{need.specifier}; {instead}")
            continue
        # Companions share folders with the package, so they go beside it even if they are installed.
        beside = name == top or _is_companion(need, top, str(version))
        chosen = members.get(name) or (None if beside else installed().get(name))
        if chosen is None or not satisfies(chosen, need):
            if len(members) >= MAX_DISTRIBUTIONS:
                raise Unusable(f"needs more than {MAX_DISTRIBUTIONS} packages that are not installed")
            wanted = f"{name} @ {need.url}" if need.url else f"{name}{ranges[name]}"
            chosen = members[name] = _fetch(name, wanted, installer)
        key = (name, chosen.version, frozenset(need.extras))
        if (name in members or need.extras) and key not in expanded:
            expanded.add(key)
            for each in requirements_of(chosen):
                # An optional companion that the user has installed must move with the rest.
                theirs = canonicalize_name(each.name) in installed() and _is_companion(each, top, str(version))
                if _applies(each, chosen.metadata.get_all("Provides-Extra", []) if theirs else list(need.extras)):
                    queue.append(each)
    return Release(members, frozenset(members) | _installed_family(top), tuple(limits.values()))


def _fetch(name: str, wanted: str, installer: Installer) -> metadata.Distribution:
    def install(folder: Path) -> None:
        installer.install(wanted, folder)
        if not any(metadata.distributions(path=[str(folder)])):
            raise Unusable(f"installing {wanted} gave no files")

    folder = cached("packages", name, f"{wanted}\n{installer.source(name)}", install)
    return next(iter(metadata.distributions(path=[str(folder)])))


def _is_companion(need: Requirement, top: str, version: str) -> bool:
    pins = [each for each in need.specifier if each.operator in ("==", "===")]
    return bool(pins) and (canonicalize_name(need.name).startswith(f"{top}-") or pins[0].version == version)


def _applies(need: Requirement, extras: list[str]) -> bool:
    try:
        return need.marker is None or any(need.marker.evaluate({"extra": extra}) for extra in ["", *extras])
    except (UndefinedComparison, UndefinedEnvironmentName):
        return False


def _installed_family(top: str) -> set[str]:
    """The installed version's companions. Another release may be split into other wheels."""
    family: set[str] = set()
    queue = [top]
    while queue:
        name = queue.pop()
        if name in installed() and name not in family and (name == top or name not in NEVER_REPLACED):
            family.add(name)
            needs = requirements_of(installed()[name])
            queue += [canonicalize_name(n.name) for n in needs if _is_companion(n, top, installed()[top].version)]
    return family
