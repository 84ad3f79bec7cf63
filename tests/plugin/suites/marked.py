"""Tests named `leaky` must fail with a report, and those named `clean` must pass."""

import asyncio
import logging
import os
import unittest
import warnings
from unittest import mock

import library
import pytest
from library import batch

pytestmark = pytest.mark.no_leaks(calls=19)
log = logging.getLogger(__name__)


@pytest.fixture
def engine():
    return library.Engine()


@pytest.fixture
def outputs():
    return []


@pytest.fixture(name="make")
def factory():
    made = []

    def make():
        made.append(batch())

    yield make
    made.clear()


@pytest.fixture
def cached():
    return library.caching()


@pytest.fixture(scope="module")
def knot():
    return library.Knot(batch())


def test_leaky_global():
    library.keep(batch())


def test_leaky_frame():
    activations = batch()
    assert library.decorate() and activations is not None


def test_leaky_fixture_object(engine):
    engine.step()


def test_leaky_fixture_closure(cached):
    cached(batch())


@pytest.mark.parametrize("kept", [library.KEPT], ids=["shared"])
def test_leaky_list(kept):
    library.keep(batch())


def test_leaky_error_path():
    with pytest.raises(ValueError) as caught:
        library.refuse_and_keep(batch())
    assert "refused" in str(caught.value)


def test_leaky_and_logged():
    tensor = batch()
    log.warning("%s", tensor)
    library.keep(tensor)


@pytest.mark.parametrize("use", [library.keep, library.remember], ids=["leaky", "clean"])
def test_each(use):
    use(batch())


def test_clean_fixtures(engine, knot, outputs, request):
    tensor = engine.weights + knot.payload
    outputs.append(tensor)
    request.addfinalizer(lambda: tensor)
    assert (tensor * 2).sum() == 4 * len(tensor)


@pytest.mark.parametrize("results", [{"outputs": []}], ids=["nested"])
def test_clean_factory(make, results):
    make()
    results["outputs"].append(batch())


def test_clean_autospec():
    with mock.patch.object(library, "batch", autospec=True, return_value=batch()):
        library.batch()


def test_clean_traceback():
    tensor = batch()
    with pytest.raises(ValueError) as caught:
        library.refuse(tensor)
    assert "refused" in str(caught.value)


def test_clean_records(caplog, capsys, recwarn, record_property):
    log.warning("%s", batch())
    warnings.warn(UserWarning(batch()), stacklevel=1)
    record_property("length", len(batch()))
    assert capsys.readouterr().out == ""
    print("x" * 100_000)
    assert len(caplog.records) == len(recwarn) == 1


def test_clean_patches(monkeypatch):
    tensor, original = batch(), library.remember
    monkeypatch.setattr(library, "remember", lambda: original(tensor))
    monkeypatch.delenv("PATH")
    assert "PATH" not in os.environ
    with mock.patch.object(library, "keep") as keep:
        library.keep(tensor)
    keep.assert_called_once()


@pytest.mark.no_leaks(calls=19, max_bytes_per_call=2 << 20)
def test_clean_within_allowance():
    library.keep(batch())


@pytest.mark.asyncio
@pytest.mark.parametrize("use", [library.keep, library.remember], ids=["leaky", "clean"])
async def test_coroutine(use):
    await asyncio.sleep(0)
    use(batch())


class TestClassic(unittest.TestCase):
    def setUp(self):
        self.engine, self.outputs = library.Engine(), []

    def test_leaky(self):
        self.engine.step()

    def test_clean(self):
        self.tensor = tensor = batch()
        self.outputs.append(tensor)
        self.addCleanup(lambda: tensor)
        with self.assertRaises(ValueError) as caught, self.assertLogs():
            log.warning("%s", tensor)
            library.refuse(tensor)
        for number in range(2):
            with self.subTest(number):
                self.assertIn("refused", str(caught.exception))


class TestAwaiting(unittest.IsolatedAsyncioTestCase):
    async def test_leaky(self):
        await asyncio.sleep(0)
        library.keep(batch())

    async def test_clean(self):
        await asyncio.sleep(0)
        library.remember(batch())
