"""A table of lists keeps each step's loss with its graph. fixed() keeps the number."""

import collections
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "metrics table by name",
}
BIAS = torch.zeros(1024, device=DEVICE, requires_grad=True)
METRICS = collections.defaultdict(list)


def evaluate():
    return {"loss": torch.sigmoid(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean(), "count": torch.tensor(1)}


def leaky():
    for name, value in evaluate().items():
        METRICS[name].append(value)  # <- culprit


def fixed():
    for name, value in evaluate().items():
        METRICS[name].append(value.item())
