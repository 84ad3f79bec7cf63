"""The pytest plugin. Every run of pytest imports this, so the rest of letgo is imported only when it is used."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from letgo._plugin.blocks import Scope


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("letgo", "memory leaks")
    group.addoption("--letgo", action="store_true", help="list the tests that leave memory behind, and why")
    group.addoption("--letgo-baseline", metavar="FILE", help="the leaks in this file fail nothing")
    group.addoption("--letgo-update-baseline", action="store_true", help="add this run's leaks to the baseline")
    group.addoption(
        "--letgo-report",
        metavar="FILE",
        action="append",
        default=[],
        help="write the report here: .json, .html, .sarif or text",
    )
    parser.addini("letgo_baseline", "a file of known leaks, which fail nothing; relative to this one")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "no_leaks(calls=None, max_bytes_per_call=None): repeat the test's body, and fail if it leaks"
    )
    config.addinivalue_line("markers", "max_peak(limit): fail if the test's own tensors ever take more than this")
    option = config.option
    if option.letgo or option.letgo_baseline or option.letgo_update_baseline or option.letgo_report:
        from letgo._plugin.run import start

        start(config)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    if mark := item.get_closest_marker("max_peak"):
        from letgo._plugin import max_peak

        max_peak.arm(item, mark)
    if mark := item.get_closest_marker("no_leaks"):
        from letgo._plugin.repetition import arm

        arm(item, mark)


@pytest.fixture
def letgo_scope(request: pytest.FixtureRequest) -> "Scope":
    """`with letgo_scope():` fails the test if the block leaks; with `strict=True`, if it leaves anything behind."""
    from letgo._plugin.blocks import Scope

    return Scope(request.config, request.node.nodeid)
