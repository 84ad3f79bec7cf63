"""A header cut from a message keeps the message. fixed() clones it."""

import numpy
import torch

EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "from numpy slice",
}
HEADERS = []


def leaky():
    message = numpy.ones(1 << 22, dtype=numpy.uint8)
    HEADERS.append(torch.from_numpy(message[:16]))  # <- culprit


def fixed():
    message = numpy.ones(1 << 22, dtype=numpy.uint8)
    HEADERS.append(torch.from_numpy(message[:16]).clone())
