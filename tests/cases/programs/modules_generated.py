"""Each generated kernel is put in sys.modules with its constants. fixed() leaves it out."""

import itertools
import os
import sys
import types

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "modules generated",
}
NUMBERS = itertools.count()


def generate():
    module = types.ModuleType(f"kernel_{next(NUMBERS)}")
    module.constants = torch.ones(1024, 1024, device=DEVICE)
    return module


def leaky():
    module = generate()
    sys.modules[module.__name__] = module  # <- culprit


def fixed():
    generate()
