"""The first batch is kept as an example input. fixed() keeps its shape."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "first batch kept as example",
}


class Tracer:
    def __init__(self):
        self.example = None

    def observe(self, batch):
        if self.example is None:
            self.example = batch  # <- culprit


TRACER = Tracer()


def leaky():
    TRACER.observe(torch.ones(1024, 1024, device=DEVICE))


def fixed():
    TRACER.observe(torch.ones(1024, 1024, device=DEVICE).shape)
