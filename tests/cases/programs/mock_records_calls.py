"""A Mock that stands in for a logger keeps its arguments. fixed() resets it."""

import os
import unittest.mock

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "mock records calls",
}

WRITER = unittest.mock.Mock()


def leaky():
    WRITER.add_image("sample", torch.ones(1024, 1024, device=DEVICE))  # <- culprit


def fixed():
    WRITER.add_image("sample", torch.ones(1024, 1024, device=DEVICE))
    WRITER.reset_mock()
