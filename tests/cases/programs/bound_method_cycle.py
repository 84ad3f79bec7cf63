"""An object stores one of its own bound methods, which points back at the object.
fixed() stores the mode and picks the method at call time."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "bound method stored on self",
}


class Sampler:
    def __init__(self, logits):
        self.logits = logits

    def greedy(self):
        return self.logits[0].argmax()

    def multinomial(self):
        return self.logits[0].softmax(-1).multinomial(1)


class BoundSampler(Sampler):
    def __init__(self, logits, mode):
        super().__init__(logits)
        self.sample = getattr(self, mode)  # <- culprit


class DispatchingSampler(Sampler):
    def __init__(self, logits, mode):
        super().__init__(logits)
        self.mode = mode

    def sample(self):
        return getattr(self, self.mode)()


def leaky():
    BoundSampler(torch.ones(1024, 1024, device=DEVICE), "greedy").sample()


def fixed():
    DispatchingSampler(torch.ones(1024, 1024, device=DEVICE), "greedy").sample()
