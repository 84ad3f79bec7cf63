"""A module's forward is replaced by a partial that holds the module. fixed() uses a weak proxy."""

import functools
import os
import weakref

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "forward patched with partial",
}


def logged_forward(module, batch):
    return batch


def make():
    return torch.nn.Linear(1024, 1024, bias=False, device=DEVICE)


def leaky():
    module = make()
    module.forward = functools.partial(logged_forward, module)  # <- culprit


def fixed():
    module = make()
    module.forward = functools.partial(logged_forward, weakref.proxy(module))
