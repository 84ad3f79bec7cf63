import pytest

from letgo._model.errors import InputError
from letgo._plugin.baseline import MAX_BYTES, extend_baseline, read_baseline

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


def test_known_cycles_stay_known_however_tests_combine_them(project):
    knot, frame = "knot = library.Knot(library.batch())", "library.decorate()"
    project.write("tied.py", f"import library\ndef test_tied(): {knot}; {frame}\n")
    project.write("apart.py", f"import library\ndef test_a(): {knot}\ndef test_b(): x = library.batch(); {frame}\n")
    assert project.run("tied.py", "--letgo", "--letgo-baseline=known", "--letgo-update-baseline").status == 0
    run = project.run("apart.py", "--letgo", "--letgo-baseline=known")
    assert run.status == 0
    assert "besides 2 known" in run.section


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
    assert read_baseline(file) == {FIRST, SECOND}
    assert extend_baseline(file, {FIRST: "again", THIRD: "a name\nwith a break"}) == 1
    assert read_baseline(file) == {FIRST, SECOND, THIRD}
    assert file.read_bytes().startswith(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (f"{FIRST}\n{SECOND[:-1]}\n".encode(), "line 2 should start with a fingerprint"),
        (f"<<<<<<< HEAD\n{FIRST}\n".encode(), "line 1 is part of a merge conflict"),
        (TEXT.encode("utf-16-le"), "no byte order mark"),
        (b"#" * (MAX_BYTES + 1), "larger than 4 MiB"),
    ],
    ids=["cut", "conflict", "unmarked", "large"],
)
def test_a_bad_file_is_named_and_left_alone(tmp_path, data, message):
    file = tmp_path / "baseline"
    file.write_bytes(data)
    with pytest.raises(InputError, match=message):
        extend_baseline(file, {THIRD: ""})
    assert file.read_bytes() == data
