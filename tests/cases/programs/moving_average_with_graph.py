"""A moving average is updated outside no_grad, so it keeps each step's graph. fixed() uses no_grad."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "moving average with graph",
}


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(1024, device=DEVICE))
        self.register_buffer("mean", torch.zeros(1024, device=DEVICE))

    def forward(self, batch):
        output = torch.tanh(batch + self.bias)
        self.mean.mul_(0.9).add_(output.mean(0), alpha=0.1)  # <- culprit


NORM = Norm()


def leaky():
    NORM(torch.ones(1024, 1024, device=DEVICE))


def fixed():
    with torch.no_grad():
        NORM(torch.ones(1024, 1024, device=DEVICE))
