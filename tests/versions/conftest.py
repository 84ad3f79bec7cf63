"""Small repositories, wheels and environments, all real."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import letgo


def write_files(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)


class Repo:
    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *words):
        return subprocess.run(["git", *words], cwd=self.root, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, files):
        write_files(self.root, files)

    def commit(self, files, message="Change"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")


class Wheels:
    """A find-links folder."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def add(self, name, version, files, requires=(), extras=()):
        stem = f"{name.replace('-', '_')}-{version}"
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {each}" for each in requires] + [f"Provides-Extra: {each}" for each in extras]
        files = {
            **files,
            f"{stem}.dist-info/METADATA": "\n".join(fields) + "\n",
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        record = f"{stem}.dist-info/RECORD"
        files[record] = "".join(f"{file},,\n" for file in [*files, record])
        path = self.folder / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            for file, text in files.items():
                wheel.writestr(file, text)
        return path


class Environment:
    """A user's virtual environment. It borrows this one's packages, or with `only`, the named ones."""

    def __init__(self, folder, only=None):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin" / "python"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        (self.site / "letgo").symlink_to(Path(letgo.__file__).parent)
        if only is None:
            borrowed = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
            (self.site / "borrowed.pth").write_text("\n".join(borrowed))
        for module in only or ():
            (self.site / module.__name__).symlink_to(Path(module.__file__).parent)

    def unpack(self, *wheels):
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(self.site)

    def run(self, *words, cwd=None):
        return subprocess.run([self.python, *map(str, words)], cwd=cwd, capture_output=True, text=True, timeout=300)

    def letgo(self, *words, cwd=None):
        return self.run("-m", "letgo", *words, cwd=cwd)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No index, no cache and no settings but the test's own."""
    for name in os.environ:
        if name.startswith(("PIP_", "UV_", "GIT_", "PYTEST_")) or name in ("PYTHONPATH", "FORCE_COLOR"):
            monkeypatch.delenv(name)
    settings = {
        "XDG_CACHE_HOME": tmp_path / "cache",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "UV_OFFLINE": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CEILING_DIRECTORIES": tmp_path,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        **{f"GIT_{role}_{part}": "letgo" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")},
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def new_repo(tmp_path):
    return lambda name: Repo(tmp_path / name)


@pytest.fixture
def repo(new_repo):
    return new_repo("my project")


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    return Wheels(tmp_path / "wheels")


@pytest.fixture
def new_environment(tmp_path):
    return lambda **options: Environment(tmp_path / "env", **options)


@pytest.fixture
def environment(new_environment):
    return new_environment()


@pytest.fixture
def write():
    return write_files


@pytest.fixture
def snapshot():
    def take(folder):
        return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}

    return take
