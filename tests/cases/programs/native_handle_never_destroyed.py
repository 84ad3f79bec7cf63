"""An error path returns before a malloc'd workspace is freed. fixed() frees it in a finally block.
No tensor is involved, so DEVICE has no effect."""

import ctypes
import os

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "unknown_holder",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "malloc without free on an error path",
}
WORKSPACE_BYTES = 4 * 1024 * 1024

libc = ctypes.CDLL(None)
libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
libc.free.argtypes, libc.free.restype = [ctypes.c_void_p], None


def build_plan(workspace, kernel_size):
    ctypes.memset(workspace, 1, WORKSPACE_BYTES)
    return "ok" if kernel_size % 2 else "unsupported"


def supports_convolution(kernel_size):
    workspace = libc.malloc(WORKSPACE_BYTES)  # <- culprit
    if build_plan(workspace, kernel_size) != "ok":
        return False  # <- culprit
    libc.free(workspace)
    return True


def supports_convolution_guarded(kernel_size):
    workspace = libc.malloc(WORKSPACE_BYTES)
    try:
        return build_plan(workspace, kernel_size) == "ok"
    finally:
        libc.free(workspace)


def leaky():
    assert not supports_convolution(kernel_size=4)


def fixed():
    assert not supports_convolution_guarded(kernel_size=4)
