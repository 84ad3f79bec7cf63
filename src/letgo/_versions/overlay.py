"""One version of the code, as the changes to Python's imports that bring it into a child process."""

import contextlib
import dataclasses
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from letgo._model.report import Limit

# Top-level names that wheels ship by accident. The user's own of the same name must still be found.
STRAYS = ("test", "tests", "conftest", "examples", "benchmarks", "scripts", "docs", "bin")


@dataclass(frozen=True)
class Overlay:
    work_tree: str = ""  # imports from this folder...
    stand_in: str = ""  # ...come from this one
    site: str = ""  # a release and what it needs; its modules may come from nowhere else
    hidden: tuple[str, ...] = ()  # installed files that must not be imported
    first: tuple[str, ...] = ()  # folders searched before the installed packages
    last: tuple[str, ...] = ()  # and after them
    pinned: Mapping[str, str] = field(default_factory=dict)  # module name to file, whatever the rest says
    limits: tuple[Limit, ...] = ()

    def with_release(self, release: "Overlay") -> "Overlay":
        return dataclasses.replace(
            release,
            work_tree=self.work_tree,
            stand_in=self.stand_in,
            hidden=release.hidden + self.hidden,
            first=release.first + self.first,
            last=self.last,
            limits=release.limits + self.limits,
        )

    def locate(self, path: Path) -> Path:
        """Where the child process finds a file of the user's."""
        if self.work_tree and path.is_relative_to(self.work_tree):
            return Path(self.stand_in, path.relative_to(self.work_tree))
        return path

    def restore_paths(self, text: str) -> str:
        """Name the user's files, since their stand-ins will be gone when the text is read."""
        return text.replace(self.stand_in, self.work_tree) if self.stand_in else text

    def folder(self) -> Path:
        """The child's working directory."""
        here = Path.cwd()
        if self.work_tree and here.is_relative_to(self.work_tree):
            here = self.locate(here)
            return here if here.is_dir() else Path(self.stand_in)
        return here

    def write_startup(self, boot: Path) -> None:
        """A Python that has this folder on its PYTHONPATH gets the overlay."""
        shutil.copyfile(Path(__file__).with_name("startup.py"), boot / "sitecustomize.py")
        others = [os.path.realpath(path) for path in (sys.prefix, sys.base_prefix, boot, self.stand_in or boot)]
        kept = [path for path in others if not Path(self.work_tree).is_relative_to(path)]
        kept += [self.site] if self.site else []
        plan = {**dataclasses.asdict(self), "prefix": others[0], "kept": kept, "strays": STRAYS}
        (boot / "plan.json").write_text(json.dumps(plan), encoding="utf-8")

    @contextlib.contextmanager
    def activated(self) -> Iterator[tuple[dict[str, str], Path]]:
        """Yield the child's environment, and a scratch folder that is on its import path."""
        with scratch_folder() as boot:
            self.write_startup(boot)
            theirs = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
            env = {
                **os.environ,
                "PYTHONPATH": os.pathsep.join([str(boot), *theirs]),
                "PWD": str(self.folder()),
                "PYTHONDONTWRITEBYTECODE": "1",  # or Python writes into the user's environment
            }
            if self.site:
                env["PATH"] = os.pathsep.join([os.path.join(self.site, "bin"), env.get("PATH", os.defpath)])
            yield env, boot


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="letgo-", ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()
