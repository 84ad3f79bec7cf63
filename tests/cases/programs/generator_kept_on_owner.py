"""A loader keeps its own running generator, whose frame holds the loader. fixed() iterates over the data alone."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "generator kept on owner",
}


class Loader:
    def __init__(self):
        self.data = torch.ones(1024, 1024, device=DEVICE)

    def rows(self):
        yield from range(len(self.data))


def leaky():
    loader = Loader()
    loader.iterator = loader.rows()  # <- culprit
    next(loader.iterator)


def fixed():
    loader = Loader()
    loader.iterator = iter(range(len(loader.data)))
    next(loader.iterator)
