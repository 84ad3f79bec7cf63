"""An object keeps a dict of its own bound methods. fixed() keeps their names."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "dispatch table of methods",
}


class Engine:
    def __init__(self, bound):
        self.cache = torch.ones(1024, 1024, device=DEVICE)
        self.handlers = {"stop": self.stop if bound else "stop"}  # <- culprit

    def stop(self):
        pass


def leaky():
    Engine(True)


def fixed():
    Engine(False)
