"""A JIT helper caches a function built on a copy of the module's globals, so a tensor that was a
global at that moment outlives its del. fixed() copies only the names the function uses."""

import inspect
import os
import types

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "copied globals of a cached function",
}
KERNELS = []
KERNELS_FIXED = []


def jit(func, **closure_vars):
    namespace = {**func.__globals__, **closure_vars}  # <- culprit
    KERNELS.append(types.FunctionType(func.__code__, namespace))  # <- culprit
    return KERNELS[-1]


def jit_used_names(func, **closure_vars):
    namespace = {**inspect.getclosurevars(func).globals, **closure_vars}
    KERNELS_FIXED.append(types.FunctionType(func.__code__, namespace))
    return KERNELS_FIXED[-1]


def block_sum(values):
    return torch.sum(values[:BLOCK])  # noqa: F821 (BLOCK is supplied at compile time)


def leaky():
    global activations
    activations = torch.ones(1024, 1024, device=DEVICE)
    jit(block_sum, BLOCK=len(KERNELS) + 1)(activations)
    del activations


def fixed():
    global features
    features = torch.ones(1024, 1024, device=DEVICE)
    jit_used_names(block_sum, BLOCK=len(KERNELS_FIXED) + 1)(features)
    del features
