"""A class made on each call closes over a tensor, and every class is part of a cycle.
fixed() defines the class once and keeps the tensor on the instance."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "class, method closure",
}


def make_masker(mask):
    class Masker:  # <- culprit
        def __call__(self, scores):  # <- culprit
            return scores * mask[0]  # <- culprit

    return Masker()


class StoredMasker:
    def __init__(self, mask):
        self.mask = mask

    def __call__(self, scores):
        return scores * self.mask[0]


def leaky():
    masker = make_masker(torch.ones(1024, 1024, device=DEVICE))
    masker(torch.ones(1024, device=DEVICE))


def fixed():
    masker = StoredMasker(torch.ones(1024, 1024, device=DEVICE))
    masker(torch.ones(1024, device=DEVICE))
