"""One program gets one verdict, whichever mode looks at it."""

import runpy

import pytest
from jobs import Job

import letgo

SOURCE = """
import numpy as np

KEPT = []

class Node:
    pass

def keep(size):
    KEPT.append(np.ones(size, np.uint8))

def loop(size):
    node = Node()
    node.data, node.itself = np.ones(size, np.uint8), node

if __name__ == "__main__":
    import letgo
    for _ in range({count}):
        {function}({size})
        letgo.step()
"""
PROGRAMS = pytest.mark.parametrize(
    ("function", "size", "count", "verdict"),
    [("keep", 8 << 10, 40, "fail"), ("keep", 2 << 10, 600, "pass"), ("loop", 16 << 10, 25, "fail")],
)


def job_of(folder, function, size, count):
    return Job(folder, SOURCE.format(function=function, size=size, count=count))


@PROGRAMS
@pytest.mark.usefixtures("small_heap")
def test_check(tmp_path, function, size, count, verdict):
    step = runpy.run_path(str(tmp_path / job_of(tmp_path, function, size, count).name))[function]
    assert letgo.check(lambda: step(size), calls=count).verdict == verdict


@PROGRAMS
def test_run(tmp_path, function, size, count, verdict):
    assert job_of(tmp_path, function, size, count).run().report["verdict"] == verdict
