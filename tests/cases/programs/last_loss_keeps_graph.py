"""The last loss is kept with its graph. fixed() keeps the number."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "last loss keeps graph",
}
BIAS = torch.zeros(1024, device=DEVICE, requires_grad=True)


class Meter:
    last = None


METER = Meter()


def leaky():
    loss = torch.tanh(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean()
    METER.last = loss  # <- culprit


def fixed():
    loss = torch.tanh(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean()
    METER.last = loss.item()
