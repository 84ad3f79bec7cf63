"""Closures with `retain_graph=True`, as in tritonbench, leak only if something keeps them.

letgo check examples/backward_benchmark.py:leaky
"""

import time

import torch

WEIGHT = torch.zeros(1024, requires_grad=True)
RESULTS = []


def measure():
    loss = torch.tanh(torch.ones(1024, 1024) + WEIGHT).sum()

    def backward():
        loss.backward(retain_graph=True)

    start = time.perf_counter()
    backward()
    return {"seconds": time.perf_counter() - start, "function": backward}


def leaky():
    RESULTS.append(measure())


def fixed():
    RESULTS.append(measure()["seconds"])
