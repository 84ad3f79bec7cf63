"""A module registers its own method as a forward hook. fixed() registers a plain function."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "module hooks itself",
}


class Probe(torch.nn.Module):
    def __init__(self, bound):
        super().__init__()
        self.register_buffer("table", torch.ones(1024, 1024, device=DEVICE))
        self.register_forward_hook(self.record if bound else Probe.record)  # <- culprit

    def record(self, *arguments):
        pass


def leaky():
    Probe(bound=True)


def fixed():
    Probe(bound=False)
