import pytest

KEEPS = "1.0 MiB per call on cpu, kept by `KEPT`", "KEPT.append(tensor)"
CYCLE = "1.0 MiB per call on cpu, in a cycle"
LEAKS = {
    "test_leaky_global": KEEPS,
    "test_leaky_frame": (CYCLE, "frame = inspect.currentframe()"),
    "test_leaky_fixture_object": ("1.0 MiB per call on cpu, kept by `engine.history`", "self.history.append("),
    "test_leaky_fixture_closure": ("1.0 MiB per call on cpu, kept by `cache`", "cache.append(tensor)"),
    "test_leaky_error_path": (CYCLE, 'error = ValueError("refused")'),
    "test_leaky_list[shared]": KEEPS,
    "test_leaky_and_logged": KEEPS,
    "test_each[leaky]": KEEPS,
    "test_coroutine[leaky]": KEEPS,
    "TestClassic.test_leaky": ("1.0 MiB per call on cpu, kept by `self.engine.history`", "self.history.append("),
    "TestAwaiting.test_leaky": KEEPS,
}


def assert_report(text, headline, line):
    assert text.startswith(f"LEAK  {headline}")
    assert line in text
    assert text.rstrip().splitlines()[-1].startswith("FAIL  1 problem in 19 calls")
    assert "pytest" not in text


@pytest.fixture(scope="module")
def marked(shared_project):
    return shared_project.run("marked.py")


@pytest.mark.parametrize("test", LEAKS)
def test_a_leak_fails_with_the_report(marked, test):
    assert_report(marked.results[test], *LEAKS[test])


def test_pytests_own_references_are_not_findings(marked):
    clean = {test: text for test, text in marked.results.items() if test not in LEAKS}
    assert len(clean) == 11
    assert clean == dict.fromkeys(clean, "")


def test_logs_and_subtests_are_reported_once(marked):
    assert marked.output.count("WARNING  marked") == 1
    assert "11 failed, 11 passed" in marked.output
    assert "38 subtests" not in marked.output


@pytest.mark.slow
def test_tensors_under_xdist(project):
    run = project.run("marked.py", "-n", "1", "-k", "error_path or clean_traceback or clean_fixtures", arrays="torch")
    assert_report(run.results.pop("test_leaky_error_path"), *LEAKS["test_leaky_error_path"])
    assert list(run.results.values()) == ["", ""]


ODD = """
import unittest, warnings
import library, pytest

pytestmark = pytest.mark.no_leaks(calls=19)
calls = []

def test_fails_by_itself():
    calls.append(0)
    assert len(calls) == 0

def test_was_called_once():
    assert len(calls) == 1

def test_runs_only_once(tmp_path):
    (tmp_path / "folder").mkdir()

def test_skips():
    pytest.skip("no device")

def test_warns():
    warnings.warn("old", DeprecationWarning)

@pytest.mark.no_leaks(repeat=3)
def test_unknown_option(): pass

@pytest.mark.no_leaks(calls=0)
def test_bad_number(): pass

@pytest.mark.no_leaks(calls=1)
def test_too_few_calls():
    library.keep(library.batch())

@pytest.mark.no_leaks
def test_default_number_of_calls():
    library.keep(library.batch())

@pytest.mark.xfail(strict=True)
def test_expected_leak():
    library.keep(library.batch())

class TestSubtests(unittest.TestCase):
    def test_fails(self):
        with self.subTest("part"):
            self.fail("its own failure")
"""


@pytest.fixture(scope="module")
def odd(shared_project):
    shared_project.write("odd.py", ODD)
    return shared_project.run("odd.py")


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("test_fails_by_itself", "assert 1 == 0"),
        ("test_runs_only_once", "this is call 2 of a test that passed before"),
        ("test_unknown_option", "takes the keywords calls and max_bytes_per_call, not repeat"),
        ("test_bad_number", "must be a whole number, 1 or more, not 0"),
        ("test_too_few_calls", "INCONCLUSIVE"),
        ("test_default_number_of_calls", "LEAK  1.0 MiB per call"),
        ("TestSubtests.test_fails", "its own failure"),
    ],
)
def test_a_failure_names_its_cause(odd, test, message):
    assert message in odd.results[test]
    assert ("passed before" in odd.results[test]) == (test == "test_runs_only_once")


def test_other_outcomes_pass_through(odd):
    assert odd.results["test_was_called_once"] == ""
    assert "1 skipped, 1 xfailed, 1 warning in" in odd.output
