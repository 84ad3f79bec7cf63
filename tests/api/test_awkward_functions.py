"""Functions that meddle with the collector, and leaks whose line or owner is not where one looks first."""

import asyncio
import gc
import runpy
import weakref

import pytest
import torch
from support import MIB, culprit_source, errors_of

import letgo

pytestmark = pytest.mark.usefixtures("small_heap")


class Owner:
    pass


def cycle_then_collector_on():
    gc.disable()
    try:
        owner = Owner()
        owner.data, owner.itself = bytearray(MIB), owner
        del owner
    finally:
        gc.enable()
    return len([[] for _ in range(10_000)])


def test_a_function_that_turns_the_collector_on_does_not_hide_its_cycle():
    (finding,) = errors_of(letgo.check(cycle_then_collector_on, calls=4))
    assert (finding.kind, finding.bytes_per_call) == ("cycle", MIB)


def test_a_block_that_turns_the_collector_on_does_not_hide_its_cycle():
    thresholds = gc.get_threshold()
    with letgo.scope() as block:
        cycle_then_collector_on()
    assert [(finding.kind, finding.bytes_held) for finding in errors_of(block.report)] == [("cycle", MIB)]
    assert gc.get_threshold() == thresholds


def test_check_leaves_the_thresholds_to_the_function():
    thresholds = gc.get_threshold()
    try:
        letgo.check(lambda: gc.set_threshold(5, 4), calls=2)
        assert gc.get_threshold()[:2] == (5, 4)
    finally:
        gc.set_threshold(*thresholds)


def test_scopes_that_end_out_of_order_leave_the_collector_running():
    thresholds, first, second = gc.get_threshold(), letgo.scope(), letgo.scope()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert (gc.isenabled(), gc.get_threshold()) == (True, thresholds)


def test_a_coroutine_inside_a_running_loop_is_refused_with_the_way_out():
    kept = []

    async def serve():
        kept.append(bytearray(MIB))

    async def cell():
        with pytest.raises(ValueError, match=r"asyncio\.to_thread"):
            letgo.check(serve)
        return await asyncio.to_thread(letgo.check, serve, calls=4)

    assert errors_of(asyncio.run(cell()))[0].bytes_per_call == MIB


def test_a_one_off_cycle_is_named_where_its_class_is_in_another_file(tmp_path):
    (tmp_path / "things.py").write_text("class Thing:\n    pass\n")
    thing_class, made = runpy.run_path(str(tmp_path / "things.py"))["Thing"], []

    def step():
        if not made:
            made.append(True)
            thing = thing_class()
            thing.data = bytearray(2 * MIB)
            thing.way_home = thing

    (finding,) = errors_of(letgo.check(step, calls=4))
    assert [(one.source, one.evidence) for one in finding.culprits] == [("thing.way_home = thing", "inferred")]


def test_like_loops_that_two_lines_close_get_both_lines():
    def step():
        first, second = [bytearray(MIB)], [bytearray(MIB)]
        first.append(first)
        second.append(second)

    (finding,) = errors_of(letgo.check(step, calls=4))
    assert [culprit.source for culprit in finding.culprits] == ["first.append(first)", "second.append(second)"]


@pytest.mark.parametrize("width", [4, 1024])
def test_the_overhead_of_many_small_tensors_belongs_to_their_holder(width):
    rows = []

    def step():
        rows.extend([torch.ones(width) for _ in range(100)])

    (finding,) = errors_of(letgo.check(step, calls=19))
    assert (finding.kind, finding.expression) == ("growth", "rows[*]")
    assert culprit_source(finding).startswith("rows.extend(")
    assert finding.bytes_per_call == 409_600 if width == 1024 else 16_384 < finding.bytes_per_call < 102_400


def test_a_control_is_taken_off_what_the_cut_frees():
    kept, other = [], []
    report = letgo.check(lambda: kept.append(bytearray(3 * MIB)), control=lambda: other.append(bytearray(MIB)), calls=4)
    assert [(one.bytes_held, one.bytes_freed_by_cut) for one in errors_of(report)] == [(8 * MIB, 8 * MIB)]


def test_why_promises_no_bytes_of_an_object_that_owns_none():
    owner = Owner()
    (finding,) = letgo.why(owner).findings
    assert (finding.bytes_held, finding.bytes_freed_by_cut or 0) == (0, 0)


def test_why_names_the_alias_that_would_keep_the_buffer():
    tensor, owner = torch.ones(MIB), Owner()
    assert not letgo.why(tensor).findings[0].details
    owner.alias = tensor.detach()
    (finding,) = letgo.why(tensor).findings
    assert not finding.bytes_freed_by_cut
    assert "`owner.alias`" in finding.details[0]


def test_why_refuses_a_proxy():
    owner = Owner()
    with pytest.raises(ValueError, match=r"weakref\.proxy"):
        letgo.why(weakref.proxy(owner))


def test_save_names_the_file_that_it_could_not_write(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        letgo.save(letgo.capture(), tmp_path / "missing" / "step.letgo")
    assert caught.value.filename == str(tmp_path / "missing" / "step.letgo")
