"""A tuple of past states is rebuilt one longer in each call. fixed() keeps the last two."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "list rebuilt each call",
}


class Decoder:
    def __init__(self):
        self.past = ()

    def step(self, keep):
        self.past = (*self.past, torch.ones(1024, 1024, device=DEVICE))[keep:]  # <- culprit


DECODER = Decoder()


def leaky():
    DECODER.step(0)


def fixed():
    DECODER.step(-2)
