"""A benchmark keeps each input's backward closure in its results, and with it a retained graph.
fixed() keeps only the timing."""

import os
import time

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "results table, closure, retained graph",
}
RESULTS = []
RESULTS_FIXED = []


def make_backward():
    bias = torch.zeros(1024, device=DEVICE, requires_grad=True)
    loss = torch.tanh(torch.ones(1024, 1024, device=DEVICE) + bias).sum()

    def backward():
        bias.grad = None
        loss.backward(retain_graph=True)

    return backward


def time_call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def leaky():
    backward = make_backward()
    RESULTS.append({"op": "tanh", "fn": backward, "seconds": time_call(backward)})  # <- culprit


def fixed():
    backward = make_backward()
    RESULTS_FIXED.append({"op": "tanh", "seconds": time_call(backward)})
