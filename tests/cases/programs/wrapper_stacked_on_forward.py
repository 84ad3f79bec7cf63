"""Each call wraps a method again, and the wrapper keeps the one before it. fixed() restores the method."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "wrapper stacked on forward",
}


class Layer:
    def forward(self):
        return 1


LAYER = Layer()


def with_adapter(inner, adapter):
    def forward():
        return adapter[0, 0] if inner else None

    return forward


def leaky():
    LAYER.forward = with_adapter(LAYER.forward, torch.ones(1024, 1024, device=DEVICE))  # <- culprit
    LAYER.forward()


def fixed():
    LAYER.forward = with_adapter(LAYER.forward, torch.ones(1024, 1024, device=DEVICE))
    LAYER.forward()
    del LAYER.forward
