"""An environment for a template is given itself as an entry. fixed() leaves it out."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "dict holds itself",
}


def leaky():
    environment = {"weights": torch.ones(1024, 1024, device=DEVICE)}
    environment["all"] = environment  # <- culprit
    len(environment)


def fixed():
    environment = {"weights": torch.ones(1024, 1024, device=DEVICE)}
    len(environment)
