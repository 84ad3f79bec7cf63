"""Code run by exec defines a function, whose globals are the namespace that holds it. fixed() clears the namespace."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "exec namespace cycle",
}
SOURCE = "def kernel():\n    return weights.sum()"


def leaky():
    namespace = {"weights": torch.ones(1024, 1024, device=DEVICE)}
    exec(SOURCE, namespace)  # <- culprit
    namespace["kernel"]()


def fixed():
    namespace = {"weights": torch.ones(1024, 1024, device=DEVICE)}
    exec(SOURCE, namespace)
    namespace["kernel"]()
    namespace.clear()
