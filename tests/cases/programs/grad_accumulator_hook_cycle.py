"""A reducer hooks its bound method onto a gradient accumulator that it also keeps alive, a cycle
that runs through C++. fixed() removes the hook when it is done."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle|unknown_holder",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "AccumulateGrad hook, bound method",
}


class GradientReducer:
    def __init__(self, parameter):
        self.parameter = parameter
        self.ready = False
        self.alias = parameter.expand_as(parameter)  # <- culprit
        accumulator = self.alias.grad_fn.next_functions[0][0]
        self.handle = accumulator.register_hook(self.mark_ready)  # <- culprit

    def mark_ready(self, grad_inputs, grad_outputs):
        self.ready = True

    def close(self):
        self.handle.remove()


def train_step():
    parameter = torch.ones(512, 1024, device=DEVICE, requires_grad=True)
    reducer = GradientReducer(parameter)
    (parameter * 2).sum().backward()
    assert reducer.ready
    return reducer


def leaky():
    train_step()


def fixed():
    train_step().close()
