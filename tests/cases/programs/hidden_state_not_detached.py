"""A recurrent state is carried from call to call with its graph. fixed() detaches it."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "hidden state not detached",
}
WEIGHT = torch.zeros(1024, device=DEVICE, requires_grad=True)


class Stream:
    def __init__(self):
        self.state = torch.zeros(1024, device=DEVICE)

    def advance(self):
        return torch.tanh(torch.ones(1024, 1024, device=DEVICE) + self.state + WEIGHT).mean(0)


STREAM = Stream()


def leaky():
    STREAM.state = STREAM.advance()  # <- culprit


def fixed():
    STREAM.state = STREAM.advance().detach()
