import json

import pytest

ONE, CYCLE = "1.0 MiB", "in a cycle that only gc.collect() frees"
LEAKS = [
    ("LEAK  4.0 MiB on cpu, kept by `KEPT`", {f"test_keeps[{number}]": ONE for number in range(4)}),
    (f"LEAK  2.0 MiB on cpu, {CYCLE}", {"test_awaited_knot": "2.0 MiB"}),
    (f"LEAK  1.0 MiB on cpu, {CYCLE}", {"test_frame": ONE}),
    (f"LEAK  1.0 MiB on cpu, {CYCLE}", {"test_error_path": ONE}),
]
NOTES = [
    ("NOTE  4.0 MiB on cpu, kept by `RING`", {f"test_ring[{number}]": ONE for number in range(4)}),
    ("NOTE  4.0 MiB on cpu, kept by `ARRAYS[0]`", {"test_array": "4.0 MiB"}),
    ("NOTE  1.0 MiB on cpu, kept by `LOSSES[0]`", {"test_graph": ONE}),
]
HEAD = "import gc, os, weakref\nimport library, pytest\nfrom library import batch\n"


def ordered(rows):
    return sorted((headline, sorted(tests.items())) for headline, tests in rows)


@pytest.mark.parametrize(("arrays", "notes"), [("torch", NOTES), ("numpy", NOTES[:-1])], ids=["torch", "numpy"])
def test_each_leak_is_listed_with_its_tests_and_its_line(project, arrays, notes):
    run = project.run("watched.py", "--letgo", arrays=arrays)
    assert ordered(run.listed) == ordered(LEAKS + notes)
    for line in "KEPT.append(tensor)", "frame = inspect.currentframe()", 'error = ValueError("refused")':
        assert line in run.section
    assert "FAIL  4 leaks in 7 tests" in run.section
    assert (run.status, any(run.results.values())) == (1, False)


@pytest.mark.slow
def test_workers_findings_are_merged_by_cause(project):
    project.write("many.py", HEAD + "@pytest.mark.parametrize('n', range(12))\ndef test_n(n): library.keep(batch())\n")
    run = project.run("many.py", "--letgo", "-n", "2", "-vv")
    assert run.listed == [("LEAK  12.0 MiB on cpu, kept by `KEPT`", {f"test_n[{n}]": ONE for n in range(12)})]
    assert "KEPT.append(tensor)" in run.section
    assert run.status == 1


def test_a_clean_suite_passes(project):
    run = project.run("watched.py", "--letgo", "-k", "clean")
    assert (run.status, run.listed, run.failures) == (0, [], {})
    assert "PASS  no leak" in run.section


@pytest.mark.slow
def test_a_crashed_worker_is_no_pass(project):
    project.write("crash.py", HEAD + "def test_crash(): os._exit(1)\n")
    run = project.run("crash.py", "--letgo", "-n", "1")
    assert "INCONCLUSIVE" in run.section
    assert "A worker crashed" in run.section
    assert list(run.failures) == ["worker_crashed"]


@pytest.mark.slow
def test_an_interrupted_worker_counts_once(project):
    tests = "def test_knot(): library.Knot(batch())\ndef test_stop(): raise KeyboardInterrupt\n"
    project.write("stopped.py", HEAD + tests)
    run = project.run("stopped.py", "--letgo", "-n", "1", "--max-worker-restart=0")
    assert run.listed == [(f"LEAK  1.0 MiB on cpu, {CYCLE}", {"test_knot": ONE})]


@pytest.mark.slow
def test_leaks_are_in_the_junit_file_and_the_reports(project):
    tests = """
@pytest.mark.parametrize("n", ["<b>&"])
def test_knot(n): library.Knot(batch())
@pytest.mark.no_leaks(calls=19)
def test_marked(): library.keep(batch())
"""
    project.write("both.py", HEAD + tests)
    run = project.run("both.py", "--letgo", "-n", "1", *(f"--letgo-report=out/r.{x}" for x in ("json", "html", "txt")))
    report = json.loads((project.folder / "out/r.json").read_text())
    growth, cycle = report["findings"]
    assert (report["verdict"], growth["kind"], cycle["kind"]) == ("fail", "growth", "cycle")
    assert (growth["details"][-1], cycle["details"][-1]) == (
        "Found in both.py::test_marked.",
        "both.py::test_knot[<b>&] left 1.0 MiB.",
    )
    assert list(run.failures) == [f"leak[{cycle['fingerprint']}]"]
    assert "test_knot[<b>&]" in run.failures.popitem()[1]
    assert 'failures="2" skipped="0" tests="3"' in (project.folder / "junit.xml").read_text()
    assert "test_knot[&lt;b&gt;&amp;]" in (project.folder / "out/r.html").read_text()
    assert (project.folder / "out/r.txt").read_text().endswith("FAIL  2 problems in 2 tests\n")


def test_a_report_of_nothing_is_no_pass(project):
    project.run("watched.py", "-k", "clean", "--letgo-report=r.json")
    assert json.loads((project.folder / "r.json").read_text())["verdict"] == "inconclusive"


def test_a_marked_test_has_its_own_verdict_and_hides_no_other(project):
    tests = """
def test_knot(): library.Knot(batch())
@pytest.mark.no_leaks(calls=19)
def test_marked(): library.keep(batch())
@pytest.mark.no_leaks(calls=19)
def test_clean(): batch()
def test_scoped(letgo_scope):
    with letgo_scope(strict=True): batch()
"""
    project.write("both.py", HEAD + tests)
    run = project.run("both.py", "--letgo")
    assert run.listed == [(f"LEAK  1.0 MiB on cpu, {CYCLE}", {"test_knot": ONE})]
    assert [test for test, text in run.results.items() if text] == ["test_marked"]


def test_garbage_is_collected_before_it_piles_up(project):
    tests = """
knots = weakref.WeakSet()
@pytest.mark.parametrize("n", range(10))
def test_n(n):
    assert gc.isenabled() and len(knots) <= 3
    knots.add(library.Knot(library.arrays.empty(100 << 20, dtype="uint8")))
"""
    project.write("large.py", HEAD + tests)
    run = project.run("large.py", "--letgo", "-vv")
    assert not any(run.results.values())
    assert run.listed == [(f"LEAK  1000.0 MiB on cpu, {CYCLE}", {f"test_n[{n}]": "100.0 MiB" for n in range(10)})]


@pytest.mark.parametrize("tracing", ["", "1"], ids=["started-later", "started-before"])
@pytest.mark.slow
def test_bytes_are_dated_too_whatever_tracemalloc_does(project, tracing):
    tests = """
import tracemalloc
def test_starts():
    tracemalloc.start()
    library.keep(bytearray(1 << 20))
def test_stops():
    library.keep(os.urandom(2 << 20))
    tracemalloc.stop()
def test_after(): library.keep(bytearray(3 << 20))
"""
    project.write("traced.py", HEAD + tests)
    run = project.run("traced.py", "--letgo", "--assert=plain", env={"PYTHONTRACEMALLOC": tracing})
    sizes = {"test_starts": ONE, "test_stops": "2.0 MiB", "test_after": "3.0 MiB"}
    assert run.listed == [("LEAK  6.0 MiB on cpu, kept by `KEPT`", sizes)]


def test_a_test_that_collects_hides_neither_earlier_cycles_nor_its_own(project):
    tests = "@pytest.mark.parametrize('n', range(3))\ndef test_n(n): gc.collect(); library.Knot(batch())\n"
    project.write("collecting.py", HEAD + tests)
    run = project.run("collecting.py", "--letgo")
    assert run.listed == [(f"LEAK  3.0 MiB on cpu, {CYCLE}", {f"test_n[{n}]": ONE for n in range(3)})]


AGING = """
from letgo._session import budget
budget.thread_time = lambda: 0.0  # so that a slow machine looks as often as a quick one

class Small(library.arrays.ndarray): ...  # the collector tracks it, as it does a tensor

@pytest.mark.parametrize("make", [batch, lambda: Small(8192)] * 2, ids="abcd")
def test_in_use(make):
    knot = library.Knot(make())
    gc.collect()

@pytest.mark.parametrize("make", [batch, lambda: Small(8192)], ids="ef")
def test_many_objects(make):
    gc.collect()
    knot, young = weakref.ref(library.Knot(make())), gc.get_stats()[0]["collections"]
    others = [[] for _ in range(50_000)]
    assert knot() and (gc.get_stats()[0]["collections"] > young or sys.version_info >= (3, 14))

def test_asks_for_a_young_collection():
    gc.collect()
    knot = weakref.ref(library.Knot(batch()))
    gc.collect(0)
    assert not knot()

@pytest.mark.parametrize("threshold", [None, 20_000])
def test_waits_for_the_collector(threshold):
    knot = weakref.ref(library.Knot(batch()))
    if threshold:
        gc.set_threshold(threshold)
    others = [[] for _ in range(2 * threshold if threshold else 2_100_000)]
    assert not knot() or sys.version_info >= (3, 14)
"""


@pytest.mark.slow
def test_cycles_outlast_automatic_collections_and_are_seen_when_old(project):
    project.write("aging.py", "import sys\n" + HEAD + AGING)
    run = project.run("aging.py", "--letgo", "-vv")
    assert not any(run.results.values())
    left = [*(f"test_in_use[{name}]" for name in "abcd"), "test_many_objects[e]", "test_many_objects[f]"]
    assert [sorted(tests) for _, tests in run.listed] == [left]


def test_when_time_is_short_it_goes_to_the_looks_that_serve_several_tests(project):
    tests = """
from letgo._session import budget, recorder
looks, take_capture = [], recorder.take_capture
recorder.take_capture = lambda *arguments: looks.append(1) or take_capture(*arguments)
budget.thread_time = lambda: 1.2 * len(looks)  # clocks that only looks move, on a busy machine
budget.monotonic = lambda: 5.0 * len(looks)

@pytest.mark.parametrize("name", ["first", "collect", "alone", "collect", "a", "b", "c", "collect"])
def test_n(name): gc.collect() if name == "collect" else library.Knot(batch())
"""
    project.write("collecting.py", HEAD + tests)
    run = project.run("collecting.py", "--letgo")
    assert [sorted(tests) for _, tests in run.listed] == [[f"test_n[{name}]" for name in ("a", "b", "c", "first")]]
    assert "ran the collector too often" in run.section


def test_a_suppressed_file_and_a_hostile_name(project):
    project.write("odd.py", HEAD + "@pytest.mark.parametrize('n', ['\\x1b[2J'])\ndef test_n(n): library.Knot(batch())")
    raw = "disable_test_id_escaping_and_forfeit_all_rights_to_community_support=true"
    assert "test_n[\\x1b[2J]" in project.run("odd.py", "--letgo", "-o", raw).section
    project.write("pyproject.toml", '[tool.letgo]\nsuppress = ["library.py"]\n')
    run = project.run("odd.py", "--letgo")
    assert run.status == 0
    assert "PASS  no leak, besides 1 known" in run.section


ENDED_EARLY = """
import unittest
import library, pytest

thrice = pytest.mark.parametrize("number", range(3))

@thrice
@pytest.mark.asyncio
async def test_skips(number):
    tensor = library.batch()
    pytest.skip("no device")

@thrice
@pytest.mark.xfail
def test_fails_in_a_loop(number):
    library.refuse_and_keep(library.batch())

@thrice
@pytest.mark.xfail
def test_leaks_and_fails(number):
    library.Knot(library.batch())
    assert False

def test_passes_with_the_same_loop():
    with pytest.raises(ValueError):
        library.refuse_and_keep(library.batch())

class TestAwaiting(unittest.IsolatedAsyncioTestCase):
    async def test_fails(self):
        tensor = library.batch()
        self.fail()

    async def test_skips(self):
        tensor = library.batch()
        self.skipTest("no device")

    @unittest.expectedFailure
    async def test_fails_as_expected(self):
        tensor = library.batch()
        self.fail()

    @unittest.expectedFailure
    async def test_a_part_fails_as_expected(self):
        tensor = library.batch()
        with self.subTest():
            library.refuse_and_keep(tensor)

    async def test_a_part_fails(self):
        with self.subTest():
            library.refuse_and_keep(library.batch())

    async def test_fails_more_often_than_pytest_reports(self):
        async def clean_up():
            library.refuse(library.batch())

        for _ in range(4):
            self.addAsyncCleanup(clean_up)
"""


def test_loops_that_a_failure_or_a_skip_makes_are_not_listed(project):
    project.write("early.py", ENDED_EARLY)
    listed = [sorted(tests) for _, tests in project.run("early.py", "--letgo").listed]
    assert listed == [[f"test_leaks_and_fails[{n}]" for n in range(3)], ["test_passes_with_the_same_loop"]]
