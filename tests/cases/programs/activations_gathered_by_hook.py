"""A forward hook appends each output to a list. fixed() empties the list."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "activations gathered by hook",
}
MODEL = torch.nn.ReLU()
OUTPUTS = []


def on_forward(module, inputs, output):
    OUTPUTS.append(output)  # <- culprit


MODEL.register_forward_hook(on_forward)


def leaky():
    MODEL(torch.ones(1024, 1024, device=DEVICE))


def fixed():
    MODEL(torch.ones(1024, 1024, device=DEVICE))
    OUTPUTS.clear()
