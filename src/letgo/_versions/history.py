"""The lines of versions that `bisect` searches: a package's releases, or a repository's commits."""

from pathlib import Path
from typing import Protocol

from packaging.utils import canonicalize_name

from letgo._model.errors import InputError
from letgo._versions.installer import MAX_RELEASES, find_installer
from letgo._versions.overlay import Overlay
from letgo._versions.process import Status, Unusable
from letgo._versions.release import parse_package, parse_version
from letgo._versions.repository import Repository
from letgo._versions.site_folder import release_overlay
from letgo._versions.stand_in import StandIn
from letgo._versions.workload import Workload


class History(Protocol):
    versions: list[str]  # oldest first

    def overlay(self, version: str) -> Overlay:
        """It is valid until the next call."""

    def label(self, version: str) -> str: ...

    def branch(self, before: str, after: str) -> list[str]:
        """A finer line of versions that `after` took in all at once, if there is one."""


class Releases:
    def __init__(self, package: str, start: str, end: str, status: Status) -> None:
        self._package = parse_package(package)
        first, last = sorted([parse_version(start), parse_version(end)])
        if first == last:
            raise InputError(f"--from and --to are both {first}")
        self._installer = find_installer(status)
        try:
            listed = self._installer.versions(canonicalize_name(self._package.name), first, last)
        except Unusable as error:
            raise InputError(f"cannot list the releases of {self._package.name}: {error}") from None
        early = first.is_prerelease or last.is_prerelease
        inside = {version for version in listed if first <= version <= last and (early or not version.is_prerelease)}
        if not inside:
            known = f"; it has {min(listed)} to {max(listed)}" if listed else ""
            raise InputError(f"{self._package.name} has no release from {first} to {last} for this Python{known}")
        if len(inside) > MAX_RELEASES:
            raise InputError(f"the range has more than {MAX_RELEASES:,} releases")
        # A listing leaves out yanked releases, but one that is named can be installed.
        self.versions = [str(version) for version in sorted(inside | {first, last})]

    def overlay(self, version: str) -> Overlay:
        return release_overlay(self._package, parse_version(version), self._installer)

    def label(self, version: str) -> str:
        return f"{self._package.name} {version}"

    def branch(self, before: str, after: str) -> list[str]:
        return []


class Commits:
    def __init__(self, span: str, workload: Workload, scratch: Path) -> None:
        start, dots, end = span.partition("..")
        if not start or not dots or end.startswith("."):
            raise InputError(f"--git expects A..B, not {span!r}")
        self._repository = _repository(workload)
        first, last = self._repository.commit(start), self._repository.commit(end or "HEAD")
        if first == last:
            raise InputError(f"both ends of {span} are the same commit")
        self.versions = self._repository.line(first, last) or self._repository.line(last, first)
        if not self.versions:
            raise InputError(f"neither end of {span} is an ancestor of the other")
        self._stand_in = StandIn(self._repository, scratch)
        file = workload.source
        self._todays = [file] if isinstance(file, Path) and not self._has_history(workload, file) else []

    def overlay(self, version: str) -> Overlay:
        return self._stand_in.of_commit(version, self._todays, untracked=True)

    def label(self, version: str) -> str:
        return f"{version[:10]} {self._repository.subject(version)[:60]}"

    def branch(self, before: str, after: str) -> list[str]:
        parents = self._repository.parents(after)
        if len(parents) != 2 or before not in parents:
            return []
        tip = parents[1 - parents.index(before)]
        base = self._repository.merge_base(before, tip)
        return self._repository.line(base, tip) if base else []

    def _has_history(self, workload: Workload, file: Path) -> bool:
        """Whether the file is part of the code being searched, as opposed to a script written for the search."""
        if not file.is_relative_to(self._repository.root):
            return False
        name = file.relative_to(self._repository.root)
        ends = [self._repository.read(commit, name) for commit in (self.versions[0], self.versions[-1])]
        committed = self._repository.read("HEAD", name) == file.read_bytes()
        return committed and all(code is not None and workload.may_be_in(code) for code in ends)


def _repository(workload: Workload) -> Repository:
    try:
        return Repository.around(Path.cwd())
    except InputError:
        if isinstance(workload.source, Path):
            return Repository.around(workload.source.parent)
        raise
