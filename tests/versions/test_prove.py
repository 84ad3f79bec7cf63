import json

import pytest
from support import run_letgo

COPIES = "def jit(fn):\n    fn.scope = dict(fn.__globals__)\n    return fn\n"
MENDED = "def jit(fn):\n    return fn\n"
WEAK = """
import gc, weakref
import jitlib

class Tensor:
    pass

def test_freed():
    batch = Tensor()
    alive = weakref.ref(batch)
    kernel = jitlib.jit(lambda: None)
    del batch
    gc.collect()
    assert alive() is None
"""
SOUND = WEAK.replace("    batch = ", "    global batch\n    batch = ")
NODE = "tests/test_jit.py::test_freed"
PROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "jitlib"
version = "2.0"
"""


def prove(repo, node=NODE, before="HEAD", runner=run_letgo, cwd=None):
    done = runner("prove", node, "--before", before, "--format", "json", cwd=cwd or repo.root)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def test_a_sound_test_is_proved_and_nothing_is_touched(repo, snapshot):
    repo.commit({"jitlib.py": COPIES, ".gitignore": "out/\n"})
    untidy = SOUND + "    open('made.txt', 'w').close()\n    open('out/log', 'a').write('x')\n"
    repo.write({"jitlib.py": MENDED, "tests/test_jit.py": untidy, "out/log": ""})
    before = snapshot(repo.root)
    done = run_letgo("prove", NODE, "--before", "HEAD", cwd=repo.root)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("PROVED")
    assert "assert alive() is None" in done.stdout
    assert snapshot(repo.root) == before


def test_a_test_whose_tensor_is_a_local_cannot_detect_a_globals_copy(repo):
    repo.commit({"jitlib.py": COPIES})
    repo.commit({"jitlib.py": MENDED, "tests/test_jit.py": WEAK})
    done = run_letgo("prove", NODE, "--before", "HEAD~1", cwd=repo.root)
    assert done.returncode == 1
    assert "this test cannot detect the bug" in done.stdout
    assert "Limit" not in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "reason"),
    [
        ("import absent_module\n", "absent_module"),
        ("", "AttributeError"),
        ("def jit(fn):\n    assert False, 'no lambdas yet'\n", "no lambdas yet"),
        ("import os\ndef jit(fn):\n    os.kill(os.getpid(), 9)\n", "signal 9"),
        ("import pytest\ndef jit(fn):\n    pytest.skip('no compiler')\n", "no compiler"),
    ],
    ids=["import", "attribute", "assert-in-library", "crash", "skip"],
)
def test_an_old_run_that_breaks_proves_nothing(repo, old, reason):
    repo.commit({"jitlib.py": old})
    repo.write({"jitlib.py": MENDED, "tests/test_jit.py": SOUND})
    status, proof = prove(repo)
    assert (status, proof["verdict"]) == (3, "inconclusive")
    assert reason in proof["tests"][0]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(("calls", "status", "before"), [(19, 0, "failed"), (1, 3, "broke")])
def test_a_no_leaks_test_is_proved_by_a_leak_and_not_by_too_little_evidence(repo, calls, status, before):
    repo.commit({"lib.py": "SEEN = []\nuse = SEEN.append\n"})
    test = f"import lib, pytest\n@pytest.mark.no_leaks(calls={calls})\ndef test_it(): lib.use(bytearray(1 << 20))\n"
    settings = "[pytest]\naddopts = -p letgo.pytest_plugin\n"
    repo.write({"lib.py": "use = len\n", "test_lib.py": test, "pytest.ini": settings})
    found, proof = prove(repo, "test_lib.py")
    assert (found, proof["tests"][0]["before"]) == (status, before)


def test_a_subtest_that_breaks_and_a_case_that_is_new_prove_nothing(repo):
    test = """
import lib, pytest

def test_subtest(subtests):
    with subtests.test():
        lib.added()

@pytest.mark.parametrize("name", lib.NAMES)
def test_case(name):
    pass
"""
    repo.commit({"lib.py": "NAMES = ['old']\n"})
    repo.write({"lib.py": "NAMES, added = ['new'], dict\n", "test_lib.py": test})
    status, proof = prove(repo, "test_lib.py")
    assert status == 3
    assert [row["reason"] for row in proof["tests"]] == [
        "AttributeError: module 'lib' has no attribute 'added'",
        "pytest collected no test of this name",
    ]


def test_a_test_that_still_fails_is_not_proved(repo):
    repo.commit({"jitlib.py": COPIES, "tests/test_jit.py": SOUND})
    status, proof = prove(repo)
    assert status == 1
    assert "today's code" in proof["summary"]


@pytest.mark.slow
def test_each_test_of_a_file_is_judged_with_todays_helpers_and_settings(repo):
    repo.commit({"src/jitlib.py": COPIES, "tests/helper.py": "", "pytest.ini": "[pytest]\n"})
    more = """
import pytest, unittest
from helper import leaks

@pytest.fixture
def guard():
    yield
    assert not leaks()

@pytest.mark.memory
def test_in_teardown(guard):
    pass

def test_raises():
    if leaks():
        raise RuntimeError("still alive")

@pytest.mark.parametrize("name", ["a::b"])
def test_unrelated(name):
    assert name

class Case(unittest.TestCase):
    def test_method(self):
        self.assertFalse(leaks())
"""
    settings = "[pytest]\npythonpath = src\nmarkers = memory\naddopts = -x --strict-markers -p xdist.plugin -n 1\n"
    helper = "import jitlib\ndef leaks():\n    return hasattr(jitlib.jit(lambda: 0), 'scope')\n"
    repo.write({"src/jitlib.py": MENDED, "tests/test_jit.py": more, "tests/helper.py": helper, "pytest.ini": settings})
    status, proof = prove(repo, "test_jit.py", cwd=repo.root / "tests")
    assert status == 0
    assert {row["test"].partition("::")[2]: row["before"] for row in proof["tests"]} == {
        "test_in_teardown": "failed",
        "test_raises": "failed",
        "test_unrelated[a::b]": "passed",
        "Case::test_method": "failed",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "options"),
    [("src/jitlib", ["-e"]), ("python/impl", ["-e"]), ("src/jitlib", [])],
    ids=["editable-path", "editable-hook", "copy"],
)
def test_an_install_of_todays_code_does_not_hide_the_old(repo, environment, snapshot, package, options):
    # Setuptools writes an import hook, not a path, when the folder is not named after the package.
    mapping = f'[tool.setuptools]\npackages = ["jitlib"]\npackage-dir = {{jitlib = "{package}"}}\n'
    entry = "try:\n    from .mended import jit\nexcept ImportError:\n    from .core import jit\n"
    files = {f"{package}/__init__.py": entry, f"{package}/core.py": COPIES, ".gitignore": "build/\n*.egg-info/\n"}
    repo.commit({**files, "pyproject.toml": PROJECT + mapping * ("impl" in package)})
    repo.commit({f"{package}/mended.py": MENDED, "tests/test_jit.py": SOUND})
    install = environment.run("-m", "pip", "install", "--no-build-isolation", *options, repo.root)
    assert install.returncode == 0, install.stderr
    before = snapshot(environment.site)
    assert prove(repo, before="HEAD~1", runner=environment.letgo)[0] == 0
    assert snapshot(environment.site) == before


def test_child_processes_and_absolute_paths_get_the_old_code(repo):
    repo.commit({"lib/jitlib.py": COPIES})
    child = f"import sys; sys.path.insert(0, {str(repo.root / 'lib')!r})\n{SOUND}\ntest_freed()"
    test = (
        f"import subprocess, sys\ndef test_freed():\n    assert not subprocess.call([sys.executable, '-c', {child!r}])"
    )
    repo.write({"lib/jitlib.py": MENDED, "tests/test_jit.py": test})
    assert prove(repo)[0] == 0


def test_submodules_go_back_too_and_built_files_come_along(repo, new_repo):
    inner = new_repo("inner")
    inner.commit({"core.py": COPIES})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.root), "vendor")
    repo.commit({"jitlib.py": "import _version\nfrom vendor.core import jit\n", ".gitignore": "_version.py\n"})
    repo.write({"vendor/core.py": MENDED, "_version.py": "", "tests/test_jit.py": SOUND})
    assert prove(repo)[0] == 0


def test_a_new_package_does_not_come_along_with_its_ignored_files(repo):
    entry = "try:\n    from mended.core import jit\nexcept ImportError:\n    from core import jit\n"
    repo.commit({"jitlib.py": entry, "core.py": COPIES, ".gitignore": "*.log\n"})
    settings = "[pytest]\naddopts = -p no:cacheprovider --strict-config\n"
    repo.write({"mended/core.py": MENDED, "mended/a.log": "", "tests/test_jit.py": SOUND, "pytest.ini": settings})
    assert prove(repo)[0] == 0


def test_a_helper_beside_the_code_may_do_the_asserting(repo):
    repo.commit({"jitlib.py": COPIES, "util.py": "def expect_freed(alive):\n    assert alive() is None\n"})
    test = "import util\n" + SOUND.replace("assert alive() is None", "util.expect_freed(alive)")
    repo.write({"jitlib.py": MENDED, "test_jit.py": test})
    assert prove(repo, ".")[0] == 0


def test_a_fix_in_compiled_code_is_not_blamed_on_the_test(repo):
    repo.commit({"jitlib.py": MENDED, "core.c": "int leak = 1;\n"})
    repo.write({"core.c": "int leak = 0;\n", "tests/test_jit.py": SOUND})
    status, proof = prove(repo)
    assert (status, [limit["code"] for limit in proof["limits"]]) == (3, ["not_rebuilt"])


def test_a_release_wins_over_the_work_tree_even_for_tests_inside_the_package(repo, wheels):
    wheels.add("jitlib", "1.0", {"jitlib/__init__.py": COPIES, "jitlib/tests/__init__.py": ""})
    both = SOUND + WEAK.replace("test_freed", "test_weak")
    repo.commit({"jitlib/__init__.py": MENDED, "jitlib/tests/__init__.py": "", "jitlib/tests/test_jit.py": both})
    status, proof = prove(repo, "jitlib/tests/test_jit.py", "jitlib==1.0")
    assert (status, [row["before"] for row in proof["tests"]]) == (0, ["failed", "passed"])


@pytest.mark.slow
def test_a_release_needs_no_repository(tmp_path, wheels, environment, write):
    wheels.add("jitlib", "1.0", {"jitlib.py": COPIES})
    environment.unpack(wheels.add("jitlib", "2.0", {"jitlib.py": MENDED}))
    write(tmp_path / "plain", {"test_jit.py": SOUND})
    assert prove(None, "test_jit.py", "jitlib==1.0", environment.letgo, tmp_path / "plain")[0] == 0
    assert [path.name for path in (tmp_path / "plain").iterdir()] == ["test_jit.py"]
    status, proof = prove(None, "test_jit.py", "jitlib==0.9", environment.letgo, tmp_path / "plain")
    assert status == 3
    assert "cannot install jitlib==0.9" in proof["tests"][0]["reason"]


@pytest.mark.parametrize(
    ("node", "before", "message"),
    [
        ("tests/absent.py::test_freed", "HEAD", "no such test file"),
        ("tests/test_jit.py::absent", "HEAD", "not found"),
        (NODE, "--upload-pack=x", "no commit named"),
        (NODE, "jitlib=1.0", "a release is written NAME==VERSION"),
        (NODE, "jitlib==new", "not a version"),
    ],
)
def test_bad_input_is_named(repo, node, before, message):
    repo.commit({"jitlib.py": MENDED, "tests/test_jit.py": SOUND})
    done = run_letgo("prove", node, f"--before={before}", cwd=repo.root)
    assert done.returncode == 2
    assert message in done.stderr
