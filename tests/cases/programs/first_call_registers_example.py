"""The first call leaves its input in a table of examples. fixed() leaves the shape."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "first call registers example",
}
EXAMPLES = {}


def compile_once(name, example):
    if name not in EXAMPLES:
        EXAMPLES[name] = {"inputs": [example]}  # <- culprit


def leaky():
    compile_once("matmul", torch.ones(1024, 1024, device=DEVICE))


def fixed():
    compile_once("matmul", torch.ones(1024, 1024, device=DEVICE).shape)
