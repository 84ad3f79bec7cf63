import functools
import gc
import importlib.util

import pytest


@functools.cache
def has_gpu():
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def small_heap():
    """Collections pass over what the test session has built up, which makes a check several times faster."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()
