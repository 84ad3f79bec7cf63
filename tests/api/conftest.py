import gc

import pytest


@pytest.fixture(scope="module")
def small_heap():
    """Once for each file: these tests are many and short, and a check begins with a collection of its own."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()
