"""A pack hook returns the tensor it was given, so a saved output and its graph node own each other
in C++. fixed() returns a detached tensor."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle|unknown_holder",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "packed saved tensor, grad_fn",
}
BIAS = torch.zeros(1024, device=DEVICE, requires_grad=True)


def keep_on_device(tensor):
    return tensor  # <- culprit


def keep_on_device_detached(tensor):
    return tensor.detach()


def unpack(tensor):
    return tensor


def forward():
    return torch.tanh(torch.ones(1024, 1024, device=DEVICE) + BIAS).mean()


def leaky():
    with torch.autograd.graph.saved_tensors_hooks(keep_on_device, unpack):  # <- culprit
        forward().item()


def fixed():
    with torch.autograd.graph.saved_tensors_hooks(keep_on_device_detached, unpack):
        forward().item()
