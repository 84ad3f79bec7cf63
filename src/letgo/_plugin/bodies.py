"""Stands in for the one call that runs a test's body. Whichever plugin runs a coroutine does so inside that call."""

import unittest
from collections.abc import Callable
from functools import partial

import pytest

Body = Callable[[], object]


def wrap_body(item: pytest.Item, wrapper: Callable[[Body], None]) -> None:
    """The wrapper is used once. A later wrapper goes around an earlier one."""
    case = getattr(item, "instance", None)
    # A TestCase's run includes setUp and tearDown, and catches what they raise.
    owner, name = (case, "_callTestMethod") if isinstance(case, unittest.TestCase) else (item, "runtest")
    original, unused = getattr(owner, name), [wrapper]

    def disarm() -> None:
        vars(owner).pop(name, None)

    def wrapped(*arguments: object) -> None:
        __tracebackhide__ = True
        disarm()
        if unused:
            unused.pop()(partial(original, *arguments))
        else:
            original(*arguments)

    setattr(owner, name, wrapped)
    item.addfinalizer(disarm)
