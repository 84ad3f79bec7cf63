"""A plan frees its malloc'd workspace in __del__, but a cycle with its executor delays that.
fixed() gives the executor a weak proxy. No tensor is involved, so DEVICE has no effect."""

import ctypes
import os
import weakref

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 131072,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "executor back reference delays __del__",
}
WORKSPACE_BYTES = 128 * 1024

libc = ctypes.CDLL(None)
libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
libc.free.argtypes, libc.free.restype = [ctypes.c_void_p], None


class FftPlan:
    def __init__(self):
        self.workspace = libc.malloc(WORKSPACE_BYTES)
        self.executor = None

    def __del__(self, free=libc.free):
        free(self.workspace)


class Executor:
    def __init__(self, plan):
        self.plan = plan  # <- culprit

    def run(self):
        ctypes.memset(self.plan.workspace, 1, WORKSPACE_BYTES)


def leaky():
    plan = FftPlan()
    plan.executor = Executor(plan)  # <- culprit
    plan.executor.run()


def fixed():
    plan = FftPlan()
    plan.executor = Executor(weakref.proxy(plan))
    plan.executor.run()
