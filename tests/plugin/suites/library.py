"""The code that the sample suites test."""

import collections
import importlib
import inspect
import os

arrays = importlib.import_module(os.environ["ARRAYS"])
KEPT, RING = [], collections.deque(maxlen=4)
last = None


def batch():
    return arrays.ones(1 << 18, dtype=arrays.float32)


def keep(tensor):
    KEPT.append(tensor)


def remember(tensor):
    global last
    last = tensor


def caching():
    cache = []
    return lambda tensor: cache.append(tensor)


def decorate():
    frame = inspect.currentframe()
    return frame.f_lineno


def refuse(tensor):
    raise ValueError("refused")


def refuse_and_keep(tensor):
    error = ValueError("refused")
    raise error


class Engine:
    def __init__(self):
        self.history = []
        self.weights = batch()

    def step(self):
        self.history.append(batch())


class Knot:
    def __init__(self, payload):
        self.payload, self.itself = payload, self
