"""Each step points at the one before it. fixed() keeps no link."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "linked list of steps",
}


class Step:
    __slots__ = ("previous", "value")

    def __init__(self, value, previous=None):
        self.value = value
        self.previous = previous  # <- culprit


LATEST = None


def leaky():
    global LATEST
    LATEST = Step(torch.ones(1024, 1024, device=DEVICE), LATEST)  # <- culprit


def fixed():
    global LATEST
    LATEST = Step(torch.ones(1024, 1024, device=DEVICE))
