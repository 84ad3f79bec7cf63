import asyncio
import gc
import inspect
import sys
import threading

import pytest
import torch
from support import MIB, culprit_source, errors_of, run_python

import letgo

pytestmark = pytest.mark.usefixtures("small_heap")


def mebibyte():
    return torch.empty(MIB, dtype=torch.uint8)


class Owner:
    def __init__(self):
        self.data = mebibyte()


def make_cycle():
    owner = Owner()
    owner.itself = owner


def growing(size=MIB):
    kept = []
    return lambda: kept.append(torch.empty(size, dtype=torch.uint8))


def test_two_leaks_in_one_function_are_two_findings():
    table = {}

    def step():
        table[len(table)] = torch.cat([mebibyte(), mebibyte()])
        make_cycle()

    first, second = errors_of(letgo.check(step, calls=19))
    assert (first.kind, first.bytes_per_call) == ("growth", 2 * MIB)
    assert culprit_source(first).startswith("table[len(table)] =")
    assert (second.kind, second.bytes_per_call) == ("cycle", MIB)
    assert culprit_source(second) == "owner.itself = owner"
    assert first.fingerprint != second.fingerprint


def test_two_containers_with_the_same_objects_are_one_finding_whose_cut_has_both():
    order, by_id = [], {}

    def step():
        order.append(mebibyte())
        by_id[id(order[-1])] = order[-1]

    (finding,) = errors_of(letgo.check(step, calls=19))
    assert finding.bytes_freed_by_cut == finding.bytes_held == 19 * MIB
    assert sum(hop.cut for hop in finding.path) == 2
    assert {culprit.source for culprit in finding.culprits} == {
        "order.append(mebibyte())",
        "by_id[id(order[-1])] = order[-1]",
    }


def test_a_control_is_taken_off():
    assert letgo.check(growing(), control=growing(), calls=19).verdict == "pass"
    (finding,) = errors_of(letgo.check(growing(3 * MIB), control=growing(), calls=19))
    assert finding.bytes_per_call == 2 * MIB


def test_an_allowance_makes_a_note_of_a_leak_within_it():
    report = letgo.check(growing(), max_bytes_per_call=MIB, calls=19)
    assert (report.verdict, report.findings[0].kind) == ("pass", "growth")
    assert letgo.check(growing(), max_bytes_per_call=MIB - 1, calls=19).verdict == "fail"


def test_slight_growth_is_a_note_unless_none_is_allowed():
    report = letgo.check(growing(4096), calls=19)
    assert (report.verdict, report.findings[0].bytes_per_call) == ("pass", 4096)
    assert letgo.check(growing(4097), calls=19).verdict == "fail"
    assert letgo.check(growing(4), calls=19, max_bytes_per_call=0).verdict == "fail"


def test_a_kept_graph_is_an_error_however_small():
    weight, losses = torch.ones(2, requires_grad=True), []
    (finding,) = errors_of(letgo.check(lambda: losses.append((weight * weight).sum()), calls=19))
    assert "detach" in finding.fix


def test_too_few_calls_are_inconclusive():
    report = letgo.check(growing(), calls=2)
    assert report.verdict == "inconclusive"
    with pytest.raises(AssertionError, match="INCONCLUSIVE"):
        report.assert_pass()


def test_a_bounded_container_says_where_it_will_level_off():
    import collections

    recent = collections.deque(maxlen=1000)
    report = letgo.check(lambda: recent.append(mebibyte()), calls=19)
    assert (report.verdict, report.findings[0].kind) == ("pass", "retained")
    assert "level off at 1000.0 MiB" in str(report)


def test_a_large_leak_is_found_within_the_memory_that_is_free(monkeypatch):
    monkeypatch.setattr("letgo._session.plans.free_host_memory", lambda: 1024 * MIB)
    kept = []
    report = letgo.check(lambda: kept.append(torch.empty(64 * MIB, dtype=torch.uint8)))
    assert errors_of(report)[0].bytes_per_call == 64 * MIB
    assert culprit_source(report.findings[0]).startswith("report = letgo.check")
    assert len(kept) * 64 < 1024


def test_a_leak_too_large_to_repeat_is_inconclusive_and_not_an_oom():
    # In a process of its own, where nothing that other tests left is freed meanwhile.
    source = """
import letgo, letgo._session.plans, numpy
letgo._session.plans.free_host_memory = lambda: 100 << 20
kept = []
print(letgo.check(lambda: kept.append(numpy.empty(64 << 20, numpy.uint8))).verdict, len(kept))
"""
    assert run_python("-c", source).stdout == "inconclusive 1\n"


@pytest.mark.parametrize("enabled", [True, False])
def test_an_exception_passes_through_and_the_collector_is_left_as_it_was(enabled):
    seen, callbacks = [], list(gc.callbacks)

    def step():
        seen.append(gc.isenabled())
        if len(seen) == 3:
            raise KeyError("mine")

    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(KeyError, match="mine"):
            letgo.check(step)
        assert (gc.isenabled(), gc.callbacks, seen) == (enabled, callbacks, [enabled] * 3)
    finally:
        gc.enable()


def test_a_function_that_collects_is_told_so():
    def step():
        make_cycle()
        gc.collect(0)

    report = letgo.check(step, calls=19).to_dict()
    assert report["verdict"] == "pass"
    assert "function_collects" in [limit["code"] for limit in report["limits"]]


def test_a_coroutine_function_is_awaited():
    kept = []

    async def serve():
        await asyncio.sleep(0)
        kept.append(mebibyte())

    assert culprit_source(errors_of(letgo.check(serve, calls=19))[0]) == "kept.append(mebibyte())"


def test_the_line_is_found_in_a_thread_that_the_call_starts():
    kept = []

    def work():
        kept.append(mebibyte())

    def step():
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    assert culprit_source(errors_of(letgo.check(step, calls=19))[0]) == "kept.append(mebibyte())"


def test_a_callback_of_the_users_is_blamed_and_not_its_caller():
    import sched

    kept, scheduler = [], sched.scheduler()

    def register_result():
        kept.append(mebibyte())

    def step():
        scheduler.enter(0, 0, register_result)
        scheduler.run()

    sources = [culprit.source for culprit in errors_of(letgo.check(step, calls=19))[0].culprits]
    assert sources[0] == "kept.append(mebibyte())"


@pytest.mark.slow
def test_the_line_is_found_inside_compiled_code_without_compiling_more():
    kept, graphs = [], []

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
    def forward(batch):
        result = batch + 1
        torch._dynamo.graph_break()
        return result * 2

    def step():
        kept.append(forward(mebibyte()))

    step()
    compiled = len(graphs)
    assert culprit_source(errors_of(letgo.check(step, calls=19))[0]) == "kept.append(forward(mebibyte()))"
    assert len(graphs) == compiled


def test_a_debuggers_trace_function_keeps_its_events():
    kept, lines = [], []

    def step():
        kept.append(mebibyte())

    def debugger(frame, event, argument):
        if frame.f_code is step.__code__:
            lines.extend([frame.f_lineno] * (event == "line"))
            return debugger

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        report = letgo.check(step, calls=4)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    assert report.findings[0].culprits[0].evidence == "observed"
    assert len(lines) == len(kept) > 4


@pytest.mark.slow
def test_a_fingerprint_survives_a_shift_of_lines_and_another_folder(tmp_path):
    prints = []
    for folder, padding in ("a", ""), ("b", "\n" * 9):
        file = tmp_path / folder / "job.py"
        file.parent.mkdir()
        file.write_text(padding + inspect.getsource(Owner) + inspect.getsource(make_cycle))
        namespace = {"mebibyte": mebibyte}
        exec(compile(file.read_text(), str(file), "exec"), namespace)
        prints.append(letgo.check(namespace["make_cycle"], calls=4).findings[0].fingerprint)
    assert prints[0] == prints[1]


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (3, {}, "not a function"),
        (lambda batch: None, {}, r"needs arguments \(batch\)"),
        (lambda: (yield), {}, "generator"),
        (mebibyte, {"calls": 0}, "number of calls"),
        (mebibyte, {"max_bytes_per_call": -1}, "max_bytes_per_call"),
        (mebibyte, {"control": lambda batch: None}, "control needs arguments"),
    ],
)
def test_wrong_usage_names_its_cause(function, options, cause):
    with pytest.raises(ValueError, match=cause):
        letgo.check(function, **options)


DROPS_AN_OLD_LOOP = """
import gc, weakref, letgo

class Loop:
    def __init__(self):
        self.itself = self

old, generations = [Loop()], []
alive = weakref.ref(old[0])
gc.callbacks.append(lambda phase, info: phase == "start" and generations.append(info["generation"]))
letgo.check(old.clear, calls=19).assert_pass()
print(alive(), generations.count(2))
"""


def test_a_full_collection_comes_only_at_the_start_and_after_a_capture_that_saw_garbage():
    assert run_python("-c", DROPS_AN_OLD_LOOP).stdout == "None 2\n"
