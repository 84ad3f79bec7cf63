"""A decorator remembers its last argument in a closure. fixed() remembers the shape."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "last batch in closure",
}


def remembering(convert):
    last = None

    def wrapper(batch):
        nonlocal last
        last = convert(batch)  # <- culprit

    return wrapper


KEEP, SHAPE = remembering(lambda batch: batch), remembering(lambda batch: batch.shape)


def leaky():
    KEEP(torch.ones(1024, 1024, device=DEVICE))


def fixed():
    SHAPE(torch.ones(1024, 1024, device=DEVICE))
