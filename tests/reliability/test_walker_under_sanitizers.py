"""The walker and the graph loops, built with ASan, UBSan and CPython's own assertions."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, run_python

import letgo

pytestmark = pytest.mark.slow

SLOW = "million or whole_heap or common_types or everything_shares"


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """The environment in which `letgo` is a copy with that build."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("needs gcc on Linux")
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_absolute():
        pytest.skip("needs gcc's libasan")
    folder = tmp_path_factory.mktemp("sanitized")
    shutil.copytree(Path(letgo.__file__).parent, folder / "letgo")
    options = ["-O1", "-g", "-fPIC", "-shared", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    for package, name in ("_capture", "heap"), ("_model", "graph"):
        built = folder / "letgo" / package / f"_{name}{sysconfig.get_config_var('EXT_SUFFIX')}"
        sources = sorted((ROOT / "native" / name).glob("*.c"))
        subprocess.run(["gcc", *options, f"-I{sysconfig.get_path('include')}", *sources, "-o", built], check=True)
    return {
        "PYTHONPATH": ":".join([str(folder), *filter(None, sys.path)]),
        # ASan has to find C++'s `throw` as it starts, which is before torch loads.
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "ASAN_OPTIONS": "detect_leaks=0",  # CPython does not free everything at exit
        "PYTHONMALLOC": "malloc",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def test_the_sanitizer_is_watching(sanitized):
    beyond_the_object = "((float, ((24,),)),), (), None, None, [float(3)], {}, None, False, 1 << 40, 1 << 20, 1 << 20"
    program = f"from letgo._capture import _heap; _heap.walk({beyond_the_object})"
    assert "heap-buffer-overflow" in run_python("-c", program, env=sanitized).stderr


def test_the_tests_of_the_walker(sanitized):
    chosen = f"not ({SLOW} or (hostile and True) or (random and not 1) or (culprits and not thread))"
    result = run_python(
        "-m", "pytest", "-qxs", "-pno:cacheprovider", "-k", chosen, "tests/walker", env=sanitized, cwd=ROOT
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def test_captures_at_awkward_moments(sanitized):
    moments = "in_del", "in_a_collection", "in_a_signal_handler", "in_a_forked_child", "among_eight_threads", "at_exit"
    result = run_python("-Wignore", Path(__file__).with_name("moments.py"), "plain", *moments, env=sanitized)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.splitlines() == [*moments, "in atexit", "during shutdown"]


def test_captures_beside_busy_threads(sanitized):
    pytest.importorskip("torch")
    result = run_python(Path(__file__).with_name("busy_threads.py"), "100", env=sanitized)
    assert (result.returncode, result.stderr) == (0, "")
