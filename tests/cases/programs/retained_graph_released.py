"""Not a leak: closures share a state dict and a retained graph, but nothing refers back to them,
so reference counting frees everything when the call returns."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "clean",
    "bytes_per_call": 0,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "retained graph dropped with its closures",
}


def make_passes(inputs):
    state = {}

    def forward():
        state["loss"] = torch.tanh(inputs).sum()

    def backward():
        inputs.grad = None
        state["loss"].backward(retain_graph=True)

    return forward, backward


def steady():
    forward, backward = make_passes(torch.ones(1024, 1024, device=DEVICE, requires_grad=True))
    forward()
    backward()
    backward()
