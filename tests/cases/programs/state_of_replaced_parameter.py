"""A parameter is replaced, and the optimizer keeps the old one's state. fixed() drops it."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "state of replaced parameter",
}
OPTIMIZER = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1, momentum=0.9)


def replace_and_step():
    points = torch.ones(512, 1024, device=DEVICE, requires_grad=True)
    OPTIMIZER.param_groups[0]["params"][0] = points  # <- culprit
    points.sum().backward()
    OPTIMIZER.step()  # <- culprit
    OPTIMIZER.zero_grad()


def leaky():
    replace_and_step()


def fixed():
    OPTIMIZER.state.pop(OPTIMIZER.param_groups[0]["params"][0], None)
    replace_and_step()
