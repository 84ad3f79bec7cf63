"""A trace cache is keyed by function object, and each fresh lambda closes over a tensor.
fixed() keys on the code object, which all those lambdas share."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "cache key, function closure",
}
TRACES = {}
TRACES_FIXED = {}


def trace(function, example):
    return {"output_shape": tuple(function(example).shape)}


def run_traced(function, argument):
    if function not in TRACES:
        TRACES[function] = trace(function, argument)  # <- culprit
    return function(argument)


def run_traced_by_code(function, argument):
    if function.__code__ not in TRACES_FIXED:
        TRACES_FIXED[function.__code__] = trace(function, argument)
    return function(argument)


def leaky():
    weight = torch.ones(1024, 1024, device=DEVICE)
    run_traced(lambda x: weight @ x, torch.ones(1024, device=DEVICE))  # <- culprit


def fixed():
    weight = torch.ones(1024, 1024, device=DEVICE)
    run_traced_by_code(lambda x: weight @ x, torch.ones(1024, device=DEVICE))
