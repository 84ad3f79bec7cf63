import gc

import pytest


@pytest.fixture(autouse=True)
def collector_off():
    """Garbage has to stay where a test put it."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()
