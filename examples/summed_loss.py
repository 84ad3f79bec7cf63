"""A running total of losses keeps every step's activations, which have no Python object.

letgo check examples/summed_loss.py:leaky
"""

import torch


class Evaluator:
    def __init__(self):
        self.bias = torch.zeros(1024, requires_grad=True)
        self.total_loss = torch.zeros(())

    def loss(self):
        return torch.tanh(torch.ones(1024, 1024) + self.bias).mean()


EVALUATOR = Evaluator()


def leaky():
    EVALUATOR.total_loss += EVALUATOR.loss()


def fixed():
    EVALUATOR.total_loss += EVALUATOR.loss().detach()
