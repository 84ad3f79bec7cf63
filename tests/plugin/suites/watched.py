"""For --letgo. No test named `clean` may be listed."""

import gc
import logging
import unittest
import warnings

import library
import numpy
import pytest
from library import batch

ARRAYS, LOSSES, REGISTRY = [], [], []
IMPORTED = batch()
runs = 0


@pytest.fixture(scope="session")
def registered():
    REGISTRY.append(library.Engine())
    yield REGISTRY[0]
    REGISTRY.clear()


@pytest.fixture
def weights():
    return batch()


def test_frame():
    activations = batch()
    assert library.decorate() and activations is not None


def test_clean_once(registered, weights):
    global runs
    runs += 1
    registered.step()
    assert runs == 1


def test_clean_collecting():
    library.Knot(batch())
    gc.collect()


@pytest.mark.parametrize("number", range(4))
def test_keeps(number):
    library.keep(batch())


@pytest.mark.parametrize("number", range(4))
def test_ring(number):
    library.RING.append(batch())


def test_clean_view():
    library.remember(IMPORTED[:4])


def test_error_path():
    with pytest.raises(ValueError) as caught:
        library.refuse_and_keep(batch())
    assert caught.type is ValueError


def test_clean_traceback(weights):
    tensor = batch()
    with pytest.raises(ValueError) as caught:
        library.refuse(tensor)
    assert caught.type is ValueError


@pytest.mark.xfail(strict=True)
def test_clean_failure():
    tensor = batch()
    assert tensor.sum() == 0


def test_array():
    ARRAYS.append(numpy.ones(1 << 19))


@pytest.mark.skipif(library.arrays is numpy, reason="needs autograd")
def test_graph():
    LOSSES.append((library.arrays.ones(1, requires_grad=True) * batch()).sum())


@pytest.mark.asyncio
async def test_awaited_knot():
    library.Knot(numpy.ones(1 << 18))


class TestClassic(unittest.TestCase):
    def test_clean(self):
        self.tensor = batch()
        with self.assertRaises(ValueError):
            library.refuse(self.tensor)


def test_clean_records():
    logging.getLogger().warning("%s", batch())
    warnings.warn(UserWarning(batch()), stacklevel=1)
