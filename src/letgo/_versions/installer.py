"""Lists and fetches releases with the user's own pip or uv, so that their indexes, mirrors and credentials hold."""

import abc
import functools
import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from letgo._model.errors import InputError
from letgo._versions.overlay import scratch_folder
from letgo._versions.process import Finished, Status, Unusable, run

MAX_RELEASES = 1_000
# An isolated build would download its own torch.
_ONE_PACKAGE = ("--no-deps", "--no-build-isolation")


class Installer(abc.ABC):
    def __init__(self, command: list[str], status: Status) -> None:
        self._command, self._status = command, status

    @abc.abstractmethod
    def install(self, requirement: str, folder: Path) -> None:
        """Install one distribution, and none of its dependencies."""

    @abc.abstractmethod
    def versions(self, name: str, first: Version, last: Version) -> list[Version]:
        """At least the releases from `first` to `last`. Pre-releases count if either end is one."""

    @abc.abstractmethod
    def _settings(self) -> str:
        """The configuration files' text."""

    def source(self, name: str) -> str:
        """Changes when the same name and version may mean other files: another index, or a rebuilt local wheel."""
        stamps = [
            f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}"
            for word in re.split(r"""[\s'",=]+|\\n""", self._indexes)
            if word and os.path.isdir(folder := os.path.abspath(unquote(word.removeprefix("file://"))))
            for file in sorted([*Path(folder).glob("*"), *Path(folder, name).glob("*")])
            if canonicalize_name(file.name).startswith(f"{name}-") and file.is_file()
        ]
        return "\n".join([self._indexes, *stamps])

    @functools.cached_property
    def _indexes(self) -> str:
        variables = [f"{name}={value}" for name, value in os.environ.items() if name.startswith(("PIP_", "UV_"))]
        lines = sorted(variables) + self._settings().splitlines()
        return "\n".join(line for line in lines if re.search(r"index|links|url|constraint", line, re.IGNORECASE))

    def _run(self, message: str, *words: str) -> Finished:
        env = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_QUIET": "0", "PYTHONDONTWRITEBYTECODE": "1"}
        return run([*self._command, *words], lambda: self._status(message), env)


class Pip(Installer):
    def install(self, requirement: str, folder: Path) -> None:
        options = (*_ONE_PACKAGE, "--no-user", "--no-compile", "--prefer-binary", "--target", str(folder))
        done = self._run(f"installing {requirement}", "install", *options, requirement)
        if done.status:
            raise Unusable(f"cannot install {requirement}: {_complaint(done)}")

    def versions(self, name: str, first: Version, last: Version) -> list[Version]:
        early = ["--pre"] * (first.is_prerelease or last.is_prerelease)
        done = self._run(f"listing the releases of {name}", "index", "versions", *early, name)
        listing = re.search(r"^Available versions: (.*)", done.output, re.MULTILINE)
        if done.status or not listing:
            raise Unusable(_complaint(done))
        return [version for word in listing[1].split(",") if (version := _version(word))]

    def _settings(self) -> str:
        return self._run("reading pip's settings", "config", "list").output


class Uv(Installer):
    def install(self, requirement: str, folder: Path) -> None:
        # Without --reinstall, uv trusts its own cache over a local wheel that has been rebuilt.
        options = (*_ONE_PACKAGE, "--reinstall", "--python", sys.executable, "--target", str(folder))
        done = self._run(f"installing {requirement}", "install", *options, requirement)
        if done.status:
            raise Unusable(f"cannot install {requirement}: {_complaint(done)}")

    def versions(self, name: str, first: Version, last: Version) -> list[Version]:
        """uv has no command that lists releases, so ask for the newest one again and again."""
        early = ["--prerelease=allow"] * (first.is_prerelease or last.is_prerelease)
        options = ["--python", sys.executable, "--resolution=highest", *_ONE_PACKAGE, *early]
        found: list[Version] = []
        with scratch_folder() as scratch:
            wanted = scratch / "wanted.in"
            while len(found) <= MAX_RELEASES:
                wanted.write_text(f"{name}>={first.public},<={last.public}" + "".join(f",!={each}" for each in found))
                done = self._run(f"listing the releases of {name}", "compile", *options, str(wanted))
                if pin := re.search(rf"^{re.escape(name)}==([^\s;]+)", done.output, re.MULTILINE):
                    found.append(Version(pin[1]))
                elif "No solution found" in done.output and found:
                    break
                elif "--no-build" not in options:
                    options.append("--no-build")  # a source release that does not build stands in the way
                else:
                    raise Unusable(_complaint(done))
        return found

    def _settings(self) -> str:
        home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv")
        folders = [Path.cwd(), *Path.cwd().parents, home, Path("/etc/uv")]
        files = [folder / name for folder in folders for name in ("uv.toml", "pyproject.toml")]
        files.append(Path(os.environ.get("UV_CONFIG_FILE", "")))
        return "\n".join(f.read_text(errors="replace") for f in files if os.path.isfile(f) and os.access(f, os.R_OK))


def find_installer(status: Status) -> Installer:
    if importlib.util.find_spec("pip"):
        return Pip([sys.executable, "-P", "-m", "pip", "--no-input", "--disable-pip-version-check"], status)
    if uv := shutil.which("uv") or shutil.which("uv", path=os.path.dirname(sys.executable)):
        return Uv([uv, "pip"], status)
    raise InputError("this Python has no pip, and uv is not on PATH; `python -m ensurepip` installs pip")


def _complaint(done: Finished) -> str:
    """The last error, or for a failed build the exception behind it."""
    if raised := re.findall(r"^\s*((?:\w+\.)*\w+(?:Error|Unavailable): .*)", done.output, re.MULTILINE):
        return str(raised[-1])[:300]
    if said := re.findall(r"^ERROR: (.*)", done.output, re.MULTILINE):
        return str(said[-1])[:300]
    return " ".join(done.output.split())[-300:] or done.reason()


def _version(word: str) -> Version | None:
    try:
        return Version(word)
    except InvalidVersion:
        return None
