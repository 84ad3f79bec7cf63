"""A test suite whose leaks are all in known-leaks.txt."""

import leaks
import pytest


def test_cycle():
    leaks.cycle()


@pytest.mark.no_leaks(calls=12)
def test_growth():
    leaks.growth()
