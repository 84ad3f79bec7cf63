"""Free-threaded Python is refused, with the reason. A real one is used as well, where one is on the PATH."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT

REAL = next(filter(None, map(shutil.which, ("python3.14t", "python3.13t"))), None)
REASON = "letgo does not run on free-threaded Python: it needs the GIL"


@pytest.fixture(params=["real", "by its flag"])
def run(request):
    if request.param == "real" and not (REAL and subprocess.run([REAL, "-V"], capture_output=True).returncode == 0):
        pytest.skip("needs python3.13t or python3.14t")
    python, start = (REAL, "") if request.param == "real" else (sys.executable, "import sys; sys.abiflags = 't'; ")
    return lambda program, cwd: subprocess.run([python, "-c", start + program], capture_output=True, text=True, cwd=cwd)


def test_importing_is_refused(run):
    assert f"ImportError: {REASON}" in run("import letgo", ROOT / "src").stderr


def test_building_is_refused(run):
    result = run("import runpy; runpy.run_path('setup.py')", ROOT)
    assert (result.returncode, result.stderr[: len(REASON)]) == (1, REASON)
