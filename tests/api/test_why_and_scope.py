import gc
import weakref

import numpy as np
import pytest
import torch
from support import MIB, culprit_source, errors_of

import letgo


class Trainer:
    def __init__(self):
        self.history = []

    def record(self, loss):
        self.history.append({"loss": loss})


def mebibyte():
    return torch.empty(MIB, dtype=torch.uint8)


@pytest.fixture
def collector_off():
    gc.disable()
    yield
    gc.enable()


def test_why_gives_the_path_as_python_and_the_line():
    trainer = Trainer()
    trainer.record(mebibyte())
    report = letgo.why(trainer.history[0]["loss"])
    (finding,) = report.findings
    assert (report.verdict, finding.severity, finding.bytes_held) == ("pass", "note", MIB)
    assert 'trainer.history[0]["loss"]' in str(report)
    assert culprit_source(finding) == 'self.history.append({"loss": loss})'


def test_why_gives_each_holder():
    first, second = Trainer(), {}
    first.batch = second["batch"] = mebibyte()
    report = letgo.why(weakref.ref(first.batch))
    assert {finding.expression for finding in report.findings} == {"first.batch", 'second["batch"]'}
    assert not any(finding.bytes_freed_by_cut for finding in report.findings)


@pytest.mark.usefixtures("collector_off")
def test_why_finds_a_cycle_through_a_weak_reference_and_leaves_it_alone():
    trainer = Trainer()
    trainer.batch, trainer.itself = mebibyte(), trainer
    reference = weakref.ref(trainer.batch)
    del trainer
    (finding,) = letgo.why(reference).findings
    assert (finding.kind, finding.severity, finding.bytes_freed_by_cut) == ("cycle", "note", MIB)
    assert reference() is not None


def test_why_does_not_count_its_argument():
    report = letgo.why(mebibyte())
    assert not report.findings
    assert "Nothing but the argument" in str(report)
    dead = weakref.ref(mebibyte())
    assert "already been freed" in str(letgo.why(dead))


@pytest.mark.parametrize("make", [Trainer, dict, object, lambda: (1, str(MIB)), lambda: str(MIB)])
def test_why_explains_an_object_that_owns_no_buffer(make):
    trainer = Trainer()
    trainer.extra = make()
    report = letgo.why(trainer.extra)
    assert "trainer.extra" in str(report)


def test_a_scope_reports_only_what_the_block_left():
    old, trainer = mebibyte(), Trainer()
    with letgo.scope() as block:
        trainer.record(old)
        trainer.record(torch.cat([mebibyte(), mebibyte()]))
    (finding,) = block.report.findings
    assert (block.report.verdict, finding.kind, finding.bytes_held) == ("pass", "retained", 2 * MIB)
    assert culprit_source(finding) == 'self.history.append({"loss": loss})'


def test_a_strict_scope_fails_on_what_is_retained():
    trainer = Trainer()
    with letgo.scope(strict=True) as clean:
        mebibyte().add_(1)
    with letgo.scope(strict=True) as block:
        trainer.record(mebibyte())
    clean.report.assert_pass()
    with pytest.raises(AssertionError, match=r"trainer\.history"):
        block.report.assert_pass()


def test_a_scope_keeps_the_collector_from_hiding_a_cycle():
    with letgo.scope() as block:
        trainer = Trainer()
        trainer.batch, trainer.itself = mebibyte(), trainer
        del trainer
        assert len([[] for _ in range(100_000)]) > gc.get_threshold()[0]
    assert [(finding.kind, finding.bytes_held) for finding in errors_of(block.report)] == [("cycle", MIB)]
    assert gc.isenabled()


def test_a_scope_lets_an_exception_through_and_has_no_report_before_its_end():
    with pytest.raises(KeyError), letgo.scope() as block:
        with pytest.raises(RuntimeError, match="once the"):
            str(block.report)
        raise KeyError
    assert (block.report.verdict, gc.isenabled()) == ("pass", True)


def test_a_scope_sees_a_new_buffer_where_garbage_was(collector_off):
    trainer, dead = Trainer(), Trainer()
    dead.batch, dead.itself = np.empty(64 * MIB, np.uint8), dead  # so large that the next gets the same pages
    del dead
    with letgo.scope() as block:
        gc.collect()
        trainer.record(np.empty(64 * MIB, np.uint8))
    assert [finding.bytes_held for finding in block.report.findings] == [64 * MIB]
