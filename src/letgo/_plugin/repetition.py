"""`@pytest.mark.no_leaks`: `check`, on the body of a test."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

import pytest

from letgo._model.errors import InputError
from letgo._model.graph import Label
from letgo._plugin.bodies import wrap_body
from letgo._plugin.harness import Arguments, without_runner
from letgo._plugin.known import known_to
from letgo._plugin.reset import PytestStateReset
from letgo._session.check import check

_OPTIONS = ("calls", "max_bytes_per_call")
_AGAIN = (
    "letgo: this is call {} of a test that passed before. no_leaks repeats the body with the same fixtures; "
    "for a body that can run only once, use the letgo_scope fixture."
)


class _SubtestFailed(Exception):
    """pytest has been told, so there is nothing to add."""


def arm(item: pytest.Item, mark: pytest.Mark) -> None:
    if mark.args or not set(mark.kwargs) <= set(_OPTIONS):
        given = ", ".join([*map(repr, mark.args), *(name for name in mark.kwargs if name not in _OPTIONS)])
        pytest.fail(f"letgo: no_leaks takes the keywords {' and '.join(_OPTIONS)}, not {given}", pytrace=False)
    # A partial with keywords would hold the body from C, where it looks like a root of the test's own.
    wrap_body(item, lambda body: _check(item, body, dict(mark.kwargs)))


def _check(item: pytest.Item, body: Callable[[], object], options: dict[str, Any]) -> None:
    __tracebackhide__ = True
    reset, calls, failures = PytestStateReset(item), 0, item.session.testsfailed
    raised: list[bool] = []

    def call() -> None:
        nonlocal calls
        calls += 1
        try:
            with reset.wiped(first=calls == 1):
                body()
        except BaseException as error:
            raised.append(True)
            if calls > 1:
                error.add_note(_AGAIN.format(calls))
            raise
        if item.session.testsfailed > failures:
            raise _SubtestFailed

    try:
        known = known_to(item.config)
        report = check(
            call, **options, name=item.name, capture_filter=partial(without_runner, arguments=_arguments(item))
        )
    except _SubtestFailed:
        return
    except InputError as error:
        if raised:
            raise
        raise pytest.fail.Exception(f"letgo: {error}", pytrace=False) from None
    known.judge(report, item.nodeid)


def _arguments(item: pytest.Item) -> Arguments:
    values = {**getattr(item, "funcargs", {}), "self": getattr(item, "instance", None)}
    code = getattr(inspect.unwrap(getattr(item, "function", print)), "__code__", None)
    place = (code.co_qualname, code.co_filename, code.co_firstlineno) if code else (item.name, str(item.path), 0)
    addresses = {name: id(value) for name, value in values.items()}
    return Arguments(Label("running", "frame", *place), addresses, frozenset(map(id, _parts(item, values))))


def _parts(item: pytest.Item, values: Mapping[str, object]) -> Iterator[object]:
    """What `setUp` has put on the instance, and the variables of each fixture that gives a function of its own."""
    yield from getattr(values["self"], "__dict__", {}).values()
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    for name, value in values.items():
        codes = (getattr(inspect.unwrap(each.func), "__code__", None) for each in definitions.get(name, ()))
        if type(value) is FunctionType and any(code and value.__code__ in code.co_consts for code in codes):
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # the variable is unbound
                    yield cell.cell_contents
