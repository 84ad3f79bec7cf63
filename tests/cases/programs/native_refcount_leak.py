"""A binding takes a reference to its argument for the length of a launch and never gives it back.
fixed() pairs the increment with a decrement."""

import ctypes
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "unknown_holder",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "unmatched Py_IncRef",
}


def launch(tensor):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(tensor))  # <- culprit
    tensor.mul_(2)


def launch_balanced(tensor):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(tensor))
    try:
        tensor.mul_(2)
    finally:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(tensor))


def leaky():
    launch(torch.ones(1024, 1024, device=DEVICE))


def fixed():
    launch_balanced(torch.ones(1024, 1024, device=DEVICE))
