"""Tests named `leaky` must fail with a report, and those named `clean` must pass."""

import gc
import logging

import library
import pytest
from library import batch


@pytest.fixture
def weights():
    return batch()


def test_leaky_cycle(letgo_scope):
    with letgo_scope():
        library.Knot(batch())


def test_leaky_when_strict(letgo_scope):
    with letgo_scope(strict=True):
        library.keep(batch())


def test_clean_when_retained(letgo_scope):
    with letgo_scope as block:
        library.keep(batch())
    assert [(finding.kind, finding.bytes_held) for finding in block.report.findings] == [("retained", 1 << 20)]


def test_clean_outside_the_block(letgo_scope):
    library.Knot(batch())
    with letgo_scope(strict=True):
        assert batch().sum() > 0


def test_clean_of_pytests_references(letgo_scope, request, monkeypatch):
    with letgo_scope(strict=True) as block:
        logging.getLogger().warning("%s", batch())
        request.getfixturevalue("weights")
        monkeypatch.setattr(library, "last", batch())
        monkeypatch.setattr(library, "last", None)
        with pytest.raises(ValueError) as caught:
            library.refuse(batch())
    assert caught.type is ValueError
    assert block.report.findings == ()


def test_clean_beside_older_garbage_of_the_same_cause(letgo_scope):
    gc.disable()
    try:
        for _ in range(4):
            library.Knot(batch())
        with letgo_scope() as block:
            library.Knot(batch()[:4].clone())
    finally:
        gc.enable()
    assert [(finding.kind, finding.bytes_held) for finding in block.report.findings] == [("cycle", 16)]


def test_clean_when_the_block_raises(letgo_scope):
    with pytest.raises(ValueError, match="refused"), letgo_scope():
        library.refuse_and_keep(batch())
    assert gc.isenabled()
