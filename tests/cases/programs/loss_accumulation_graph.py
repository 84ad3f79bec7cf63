"""A running total of validation losses keeps each loss's graph and its saved activation, which has
no Python object. fixed() detaches the loss before adding it."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "grad_fn chain, saved activation",
}


class Evaluator:
    def __init__(self):
        self.bias = torch.zeros(1024, device=DEVICE, requires_grad=True)
        self.total_loss = torch.zeros((), device=DEVICE)

    def loss(self):
        batch = torch.ones(1024, 1024, device=DEVICE)
        return torch.tanh(batch + self.bias).mean()


EVALUATOR, EVALUATOR_FIXED = Evaluator(), Evaluator()


def leaky():
    EVALUATOR.total_loss += EVALUATOR.loss()  # <- culprit


def fixed():
    EVALUATOR_FIXED.total_loss += EVALUATOR_FIXED.loss().detach()
