"""The C extensions and the start-up file. Everything else is in pyproject.toml."""

import platform
import sys
from glob import glob

if "t" in getattr(sys, "abiflags", ""):
    sys.exit("letgo does not run on free-threaded Python: it needs the GIL to hold the heap still")

from setuptools import Extension, setup
from setuptools.command.build_py import build_py


class BuildWithStartUp(build_py):
    """Puts the file for LETGO_WATCH beside the package, where Python reads it at each start."""

    def run(self):
        super().run()
        folder = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.copy_file("src/letgo/_launch/startup/letgo-watch.pth", folder)


def extension(name, folder, flags=(), **options):
    return Extension(
        name,
        sources=sorted(glob(f"native/{folder}/*.c")),
        depends=sorted(glob(f"native/{folder}/*.h")),
        extra_compile_args=["-O2", "-fvisibility=hidden", *flags],
        **options,
    )


modules = [
    extension("letgo._capture._heap", "heap"),
    extension("letgo._capture._interrupts", "interrupts"),
    extension("letgo._formats.snapshot._reader", "snapshot"),
    extension("letgo._model._clock", "clock"),
    extension("letgo._model._graph", "graph"),
]
if sys.platform == "linux":
    # A plain shared library, which any CUDA program can load. The driver may close it while its thread still runs.
    linking = {"libraries": ["dl", "pthread"], "extra_link_args": ["-Wl,-z,nodelete"]}
    modules.append(extension("letgo._capture._ledger", "ledger", **linking))
    if platform.machine() in ("x86_64", "aarch64"):
        # torch's C++ exceptions pass through its hooks, which stay in place once they are installed.
        modules.append(extension("letgo._tracing.lifetimes._lifetimes", "lifetimes", ["-fexceptions"], **linking))

setup(ext_modules=modules, cmdclass={"build_py": BuildWithStartUp})
