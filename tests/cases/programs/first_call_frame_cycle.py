"""A kernel registered on first use binds its own frame to a local, which pins the activations of
the forward pass that triggered it, once. fixed() reads the call site without keeping the frame."""

import inspect
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": True,
    "through": "frame held by its own local, on the first call only",
}
CALL_SITES = {}


def register_kernel(name):
    frame = inspect.currentframe()  # <- culprit
    CALL_SITES[name] = frame.f_back.f_lineno


def register_kernel_inline(name):
    CALL_SITES[name] = inspect.currentframe().f_back.f_lineno


def forward(register):
    activations = torch.ones(1024, 1024, device=DEVICE)
    if "gelu" not in CALL_SITES:
        register("gelu")
    activations.mul_(2)


def leaky():
    forward(register_kernel)


def fixed():
    forward(register_kernel_inline)
