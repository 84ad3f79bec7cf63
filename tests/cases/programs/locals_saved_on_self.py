"""A constructor keeps locals() as its settings, self included. fixed() leaves self out."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "locals saved on self",
}


class Model:
    def __init__(self, width):
        self.settings = dict(locals())  # <- culprit
        self.weight = torch.ones(1024, 1024, device=DEVICE)


class PlainModel:
    def __init__(self, width):
        self.settings = {"width": width}
        self.weight = torch.ones(1024, 1024, device=DEVICE)


def leaky():
    Model(8)


def fixed():
    PlainModel(8)
