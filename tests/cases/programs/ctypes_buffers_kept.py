"""Staging buffers from ctypes are kept in a list. fixed() drops them."""

import ctypes
import os

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "ctypes buffers kept",
}
STAGING = []


def leaky():
    STAGING.append(ctypes.create_string_buffer(1 << 22))  # <- culprit


def fixed():
    ctypes.create_string_buffer(1 << 22)
