"""A simulated driver for any machine, and the real one where there is a GPU. The same programs run on both."""

import functools
import json
import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import ROOT, run_letgo, run_python

from letgo._formats.ledger import read_ledger
from letgo._launch.injection import injection_environment, name_ledgers

HERE, NATIVE = Path(__file__).parent, ROOT / "native" / "ledger"
PATH = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))

collect_ignore_glob = [] if sys.platform == "linux" else ["*"]


def compile_c(output, *words):
    subprocess.run(["cc", "-g", "-pthread", f"-I{NATIVE}", "-o", output, *words], check=True)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """The folder of the simulator and the programs; with flags, of a ledger of its own too."""

    @functools.cache
    def built(*flags):
        folder = tmp_path_factory.mktemp("build")
        shared, driver = [*flags, "-shared", "-fPIC"], folder / "driver" / "libcuda.so.1"
        driver.parent.mkdir()
        compile_c(driver, *shared, "-Wl,-soname,libcuda.so.1", HERE / "simulator.c", "-ldl")
        for name in "libcupti.so.13", "libnvidia-ml.so.1":
            driver.with_name(name).symlink_to(driver.name)
        compile_c(folder / "libc10_cuda.so", *shared, HERE / "torch_allocator.c")
        compile_c(folder / "programs", *flags, HERE / "programs.c", folder / "libc10_cuda.so", driver, "-ldl")
        if flags:
            include = ["-isystem", sysconfig.get_path("include")]
            warnings = ["-Wall", "-Wextra", "-Werror"]
            compile_c(folder / "_ledger.so", *shared, "-O1", *warnings, *include, *NATIVE.glob("*.c"), "-ldl")
        return folder

    return built


@dataclass
class Machine:
    built: Path
    folder: Path  # for ledger files
    real: bool = False

    @property
    def env(self):
        driver = self.built / "driver"
        return {} if self.real else {"LD_LIBRARY_PATH": str(driver), "LETGO_CUPTI": str(driver / "libcupti.so.13")}

    def run(self, *command, status=0, **env):
        injection = injection_environment(self.folder)
        if (own := self.built / "_ledger.so").exists():
            injection["CUDA_INJECTION64_PATH"] = str(own)
        env = {**os.environ, **injection, **self.env, **env}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done

    def ledger(self, program, status=0, **env):
        assert self.run(self.built / "programs", program, status=status, **env).stderr == ""
        return self.only_ledger()

    def only_ledger(self):
        name_ledgers(self.folder)
        (path,) = self.folder.glob("*.ledger")
        return read_ledger(path)

    def python(self, *words, **env):
        """Run Python where it can import cuda_calls, and return what it prints."""
        done = run_python(*words, env={**self.env, "PYTHONPATH": PATH, **env})
        assert done.returncode == 0, done.stderr
        return done.stdout

    def letgo(self, command, *words, **env):
        """The command's JSON report."""
        done = run_letgo(command, "--format", "json", *words, env={**self.env, **env})
        assert done.returncode in (0, 1, 3), done.stderr
        return json.loads(done.stdout)

    def watch(self, command, *words):
        """`run` or `exec` with --check: its status and its JSON report."""
        output = self.folder.with_name("report.json")
        options = "--check", "--folder", self.folder, "--format", "json", "--output", output
        done = run_letgo(command, *options, *words, env={**self.env, "PYTHONPATH": PATH})
        assert output.exists(), done.stderr
        return done.returncode, json.loads(output.read_text())

    def check(self, file, function, *options, **env):
        return self.letgo("check", f"{file}:{function}", *options, **env)


@pytest.fixture
def make_machine(build, tmp_path):
    (folder := tmp_path / "ledgers").mkdir()
    return lambda *flags, real=False: Machine(build(*flags), folder, real)


@pytest.fixture
def simulated(make_machine):
    return make_machine()


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def machine(request, make_machine):
    return make_machine(real=request.param == "real")
