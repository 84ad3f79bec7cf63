"""A tuner that runs once keeps a callback to itself. fixed() keeps none."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": True,
    "through": "first call object cycle",
}
DONE = []


class Tuner:
    def __init__(self, example, callback):
        self.example = example
        if callback:
            self.report = lambda: self.example.shape  # <- culprit


def step(callback):
    batch = torch.ones(1024, 1024, device=DEVICE)
    if not DONE:
        DONE.append(Tuner(batch, callback) and True)


def leaky():
    step(True)


def fixed():
    step(False)
