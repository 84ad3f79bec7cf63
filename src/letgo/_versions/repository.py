"""Reads a git repository, and changes nothing in it: no checkout, stash, worktree entry or hook."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from letgo._model.errors import InputError
from letgo._versions.overlay import scratch_folder
from letgo._versions.process import Unusable

MAX_COMMITS = 100_000
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false", "core.sparseCheckout=false")
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set inside a git hook, and wrong for a submodule


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        try:
            return cls(Path(cls(folder)._git("rev-parse", "--show-toplevel").removesuffix("\n")).resolve())
        except Unusable as error:
            raise InputError(f"cannot read a git repository at {folder}: {error}") from None

    def commit(self, revision: str) -> str:
        try:
            return self._git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
        except Unusable:
            shallow = self._git("rev-parse", "--is-shallow-repository").strip() == "true"
            hint = "; this clone is shallow, so try `git fetch --unshallow`" if shallow else ""
            raise InputError(f"no commit named {revision!r} in {self.root}{hint}") from None

    def subject(self, commit: str) -> str:
        return self._git("log", "-1", "--no-show-signature", "--format=%s", commit, "--").strip()

    def parents(self, commit: str) -> list[str]:
        return self._git("rev-parse", f"{commit}^@").split()

    def merge_base(self, one: str, other: str) -> str | None:
        try:
            return self._git("merge-base", one, other).strip()
        except Unusable:
            return None

    def line(self, first: str, last: str) -> list[str]:
        """The commits from `first` to `last`, by first parents where it can. Empty if `first` is no ancestor."""
        rows = self._git("rev-list", "--ancestry-path", "--parents", f"-{MAX_COMMITS + 1}", f"{first}..{last}", "--")
        parents = {row[0]: row[1:] for row in map(str.split, rows.splitlines())}
        if len(parents) > MAX_COMMITS:
            raise InputError(f"the range has more than {MAX_COMMITS:,} commits")
        commits = [last]
        while commits[-1] in parents:
            commits.append(next(each for each in parents[commits[-1]] if each == first or each in parents))
        return commits[::-1] if commits[-1] == first else []

    def read(self, commit: str, file: Path) -> bytes | None:
        try:
            return os.fsencode(self._git("cat-file", "--filters", f"{commit}:{file.as_posix()}"))
        except Unusable:
            return None

    def tracked(self) -> list[Path]:
        """A submodule is one entry."""
        return self._files("--cached")

    def untracked(self) -> list[Path]:
        """A folder with no tracked file is one entry."""
        return self._files("--others", "--exclude-standard", "--directory", "--no-empty-directory")

    def ignored(self) -> list[Path]:
        return self._files("--others", "--ignored", "--exclude-standard", "--directory")

    def changed_since(self, commit: str) -> list[Path]:
        # Unlike `git diff`, this never refreshes the index; a file that was only touched may be listed.
        return [Path(name) for name in self._git("diff-index", "--name-only", "-z", commit, "--").split("\0") if name]

    def export(self, commit: str, folder: Path) -> list[Path]:
        """Write a commit's files, submodules included, and return the submodules that this clone lacks."""
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder() as scratch:
            index = scratch / "index"
            self._git("read-tree", commit, index=index)
            self._git("checkout-index", "--all", "--force", f"--prefix={folder}/", index=index)
            entries = self._git("ls-files", "--stage", "-z", index=index).split("\0")
        missing: list[Path] = []
        for entry in entries:
            if entry.startswith("160000 "):
                facts, _, name = entry.partition("\t")
                try:
                    inner = Repository(self.root / name).export(facts.split()[1], folder / name)
                    missing += [name / path for path in inner]
                except Unusable:
                    missing.append(Path(name))
        return missing

    def _files(self, *options: str) -> list[Path]:
        return [Path(name) for name in dict.fromkeys(self._git("ls-files", "-z", *options).split("\0")) if name]

    def _git(self, *words: str, index: Path | None = None) -> str:
        env = {name: value for name, value in os.environ.items() if name not in _INHERITED}
        env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        command = ["git", "-C", str(self.root), *(word for each in _SETTINGS for word in ("-c", each)), *words]
        try:
            done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        except FileNotFoundError:
            raise InputError("git is not installed, or not on PATH") from None
        if done.returncode:
            raise Unusable(done.stderr.decode(errors="replace").strip().partition("\n")[0] or f"git {words[0]} failed")
        return os.fsdecode(done.stdout)
