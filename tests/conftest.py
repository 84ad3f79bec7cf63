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


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    """Leaves out the slow tests, unless they were asked for: by --all, -m, -k, or the name of their file."""
    if config.option.all or config.option.markexpr or config.option.keyword:
        return
    named = {(config.invocation_params.dir / word.partition("::")[0]).resolve() for word in config.args}
    kept, left_out = [], []
    for item in items:
        unasked = item.get_closest_marker("slow") and item.path.resolve() not in named
        (left_out if unasked else kept).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)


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
