from pathlib import Path

import pytest

from letgo._model.errors import InputError
from letgo._plugin.baseline import MAX_BYTES, Leak, extend_baseline, read_baseline

FIRST, SECOND, THIRD = "1:0123456789abcdef", "1:fedcba9876543210", "1:00000000000000aa"
TEXT = f"# Known leaks\n{FIRST}  # the café's cache\n\n{SECOND}\n"
OLD = """
import library, pytest
from library import batch

@pytest.mark.no_leaks(calls=19)
def test_marked():
    library.keep(batch())

def test_watched():
    activations = batch()
    library.decorate()

def test_scoped(letgo_scope):
    with letgo_scope():
        library.Knot(batch())
"""
NEW = """
engine = library.Engine()

@pytest.mark.no_leaks(calls=19)
def test_new_marked():
    library.keep(batch())
    engine.step()

def test_new_watched():
    with pytest.raises(ValueError):
        library.refuse_and_keep(batch())
"""


def test_only_new_leaks_fail(project):
    project.write("suite.py", OLD)
    project.write("pytest.ini", "[pytest]\nletgo_baseline = known leaks.txt\n")
    run = project.run("suite.py", "--letgo", "--letgo-update-baseline", "-n", "1")
    assert run.status == 0
    assert "Added 3 to the baseline known leaks.txt." in run.section
    recorded = (project.folder / "known leaks.txt").read_bytes()

    library = project.folder / "library.py"
    library.write_text("\n\n\n" + library.read_text())
    (project.folder / "inner").mkdir()
    assert project.run("../suite.py", "--letgo", cwd="inner").status == 0
    assert project.run("suite.py", "-k", "marked", "--letgo-update-baseline").status == 0
    assert (project.folder / "known leaks.txt").read_bytes() == recorded

    project.write("suite.py", OLD + NEW)
    run = project.run("suite.py", "--letgo")
    assert [test for test, text in run.results.items() if text] == ["test_new_marked"]
    assert run.results["test_new_marked"].startswith("LEAK  1.0 MiB per call on cpu, kept by `engine.history`")
    assert [list(tests) for _, tests in run.listed] == [["test_new_watched"]]


SIZED = """
import os, library, pytest
def left(): return library.arrays.ones(int(os.environ.get("KIB", 512)) << 10, dtype="uint8")

@pytest.mark.no_leaks(calls=19)
def test_marked(): ENGINE.add(left())

@pytest.mark.parametrize("n", range(int(os.environ.get("TESTS", 3))))
def test_watched(n): library.keep(left())

class Engine:
    def __init__(self): self.history = []
    def add(self, array): self.history.append(array)

ENGINE = Engine()
"""
MORE_LINES = """
@pytest.mark.no_leaks(calls=19)
def test_marked_too(): ENGINE.history.append(left())

def test_watched_too(): library.KEPT.append(left())
"""
NAMESAKE = "KEPT = []\ndef test_own_list(): KEPT.append(1)\n"


@pytest.mark.slow
def test_an_entry_hides_neither_a_larger_leak_nor_a_new_line(project):
    def run(*words, **env):
        return project.run("suite.py", "--letgo", "--letgo-baseline=known", *words, env=env)

    project.write("suite.py", SIZED)
    project.write("namesake.py", NAMESAKE)
    assert run("--letgo-update-baseline").status == 0
    assert run("namesake.py", KIB="768", TESTS="6").status == 0

    larger = run(KIB="4096")
    for text in larger.results["test_marked"], *larger.failures.values():
        assert "The baseline has this leak at 512.0 KiB for a test, and it is now 4.0 MiB." in text
    assert len(larger.failures) == 1
    assert "at 1.5 MiB for all tests, and it is now 12.0 MiB" in run("-k", "watched", TESTS="24").section

    project.write("suite.py", SIZED + MORE_LINES)
    longer = run()
    assert [test for test, text in longer.results.items() if text] == ["test_marked_too"]
    assert "not this line that adds to it: suite.py:18" in longer.results["test_marked_too"]
    assert "not this line that adds to it: suite.py:20" in longer.section
    assert "Added 2" in run("--letgo-update-baseline").section
    assert run().status == 0


def test_a_baseline_of_the_first_release_keeps_its_fingerprints_and_gains_a_size(project):
    project.write("suite.py", SIZED)
    project.write("known", (Path(__file__).parents[1] / "contract/format1/baseline.txt").read_text())
    words = "suite.py", "--letgo", "--letgo-baseline=known"
    assert project.run(*words).status == 0
    larger = project.run(*words, env={"KIB": "4096"})
    assert larger.results["test_marked"].count("The baseline has this leak at 512.0 KiB") == 1
    assert larger.section.count("The baseline has this leak at 1.5 MiB") == 1


@pytest.mark.parametrize(
    ("words", "whole"),
    [("tests -n 1", True), ("tests/test_a.py", False), ("-k first", False), ("tests/test_a.py tests/test_b.py", True)],
)
@pytest.mark.slow
def test_stale_entries_are_named_only_after_the_whole_suite(project, words, whole):
    (project.folder / "tests").mkdir()
    project.write("tests/test_a.py", "import library\ndef test_first(): library.Knot(library.batch())\n")
    project.write("tests/test_b.py", "def test_second(): pass\n")
    project.write("pyproject.toml", f'[tool.letgo]\nsuppress = ["library.py", "vendor/*.py", "{SECOND}"]\n')
    project.write("known", f"{FIRST}  # the old cache\n")
    run = project.run(*words.split(), "--letgo", "--letgo-baseline=known")
    stale = [
        f"Stale in known, no test met it: {FIRST}  the old cache",
        f"Stale in pyproject.toml, no test met it: {SECOND}",
        "Stale in pyproject.toml, no test met it: vendor/*.py",
    ]
    assert [line for line in run.section.splitlines() if "Stale" in line] == (stale if whole else [])
    assert run.status == 0


def test_known_cycles_stay_known_however_tests_combine_them(project):
    knot, frame = "knot = library.Knot(library.batch())", "library.decorate()"
    project.write("tied.py", f"import library\ndef test_tied(): {knot}; {frame}\n")
    project.write("apart.py", f"import library\ndef test_a(): {knot}\ndef test_b(): x = library.batch(); {frame}\n")
    assert project.run("tied.py", "--letgo", "--letgo-baseline=known", "--letgo-update-baseline").status == 0
    run = project.run("apart.py", "--letgo", "--letgo-baseline=known")
    assert run.status == 0
    assert "besides 2 known" in run.section


@pytest.mark.slow
def test_recording_misses_nothing_that_tests_collect(project):
    tests = """
import gc, library, pytest
@pytest.mark.parametrize("name", "abcdefghijklmnopqrstuvwxyz")
def test_knot(name):
    gc.collect()
    knot = library.Engine()
    setattr(knot, name, knot)
"""
    project.write("busy.py", tests)
    run = project.run("busy.py", "--letgo", "--letgo-baseline=known", "--letgo-update-baseline")
    assert len(read_baseline(project.folder / "known")) == 26
    assert "Limit" not in run.section


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--letgo-update-baseline", "needs --letgo-baseline=FILE"),
        ("--letgo-baseline=absent.txt", "absent.txt does not exist; --letgo-update-baseline makes it"),
        ("--letgo-baseline=a/b.txt --letgo-update-baseline", "no such folder for the baseline"),
        ("--letgo-baseline=library.py --letgo-update-baseline", "line 1 should start with a fingerprint"),
        ("--letgo-report library.py", "would overwrite"),
    ],
)
def test_bad_usage_stops_before_the_first_test(project, words, message):
    run = project.run("watched.py", *words.split())
    assert (run.status, run.results) == (pytest.ExitCode.USAGE_ERROR, {})
    assert message in run.output


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("cp1252"),
        TEXT.encode("utf-16"),
        f"\ufeff{TEXT}".encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.rstrip().upper().encode(),
        f'\t"{FIRST}",\xa0\n {SECOND} was in the old cache'.encode(),
    ],
    ids=["plain", "bom", "cp1252", "utf16", "utf16be", "utf32", "crlf", "cr", "unended", "typed"],
)
def test_a_file_is_read_and_extended_as_it_was_saved(tmp_path, data):
    file = tmp_path / "baseline"
    file.write_bytes(data)
    assert [leak.fingerprints for leak in read_baseline(file)] == [(FIRST,), (SECOND,)]
    extend_baseline(file, [Leak((THIRD, FIRST), 4096, 8192, ("0a0a0a0a",), "a name\nwith a break")])
    assert read_baseline(file)[2:] == [Leak((THIRD, FIRST), 4096, 8192, ("0a0a0a0a",), "a name\\nwith a break")]
    assert file.read_bytes().startswith(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (f"{FIRST}\n{SECOND[:-1]}\n".encode(), "line 2 should start with a fingerprint"),
        (f"<<<<<<< HEAD\n{FIRST}\n".encode(), "line 1 is part of a merge conflict"),
        (TEXT.encode("utf-16-le"), "no byte order mark"),
        (b"#" * (MAX_BYTES + 1), "larger than 4 MiB"),
        (f"{FIRST} each=lots".encode(), "line 1: 'lots' is not a size"),
    ],
    ids=["cut", "conflict", "unmarked", "large", "size"],
)
def test_a_bad_file_is_named_and_left_alone(tmp_path, data, message):
    file = tmp_path / "baseline"
    file.write_bytes(data)
    with pytest.raises(InputError, match=message):
        extend_baseline(file, [Leak((THIRD,))])
    assert file.read_bytes() == data
