"""One branch of a tee is never read, so it keeps every batch. fixed() reads the source."""

import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "tee never read",
}


def batches():
    while True:
        yield torch.ones(1024, 1024, device=DEVICE)


TRAIN, PREVIEW = itertools.tee(batches())  # <- culprit
SOURCE = batches()


def leaky():
    next(TRAIN).sum()  # <- culprit


def fixed():
    next(SOURCE).sum()
