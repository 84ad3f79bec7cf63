"""Functions that use the CUDA driver through ctypes, so that they run on the simulator and on a GPU."""

import collections
import contextlib
import ctypes
import functools
import itertools
import weakref
from ctypes import byref, c_uint64, c_void_p

KIB, MIB = 1 << 10, 1 << 20
WORKSPACE = 128 * KIB
LIBC = ctypes.CDLL(None)


@functools.cache
def driver():
    cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
    assert not cuda.cuCtxSetCurrent(context)
    return cuda


def allocate(size):
    address = c_uint64()
    assert not driver().cuMemAlloc_v2(byref(address), c_uint64(size))  # allocate
    return address


def free(address):
    assert not driver().cuMemFree_v2(address)


def convolve(width):
    workspace = c_uint64()
    driver().cuMemAlloc_v2(byref(workspace), c_uint64(3 * MIB))  # convolve
    if width % 2 == 0:
        raise ValueError("the width must be odd")
    free(workspace)


def lost_on_error():
    with contextlib.suppress(ValueError):
        convolve(4)


def no_error():
    convolve(3)


def lost_twice():
    lost_on_error()
    lost_on_error()


def lost_now_and_then(calls=itertools.count()):  # noqa: B008
    with contextlib.suppress(ValueError):
        convolve(3 if next(calls) % 4 else 4)


def lost_pinned():
    driver().cuMemAllocHost_v2(byref(c_uint64()), c_uint64(WORKSPACE))  # lost_pinned


def lost_from_a_pool():
    driver().cuMemAllocAsync(byref(c_uint64()), c_uint64(WORKSPACE), None)  # lost_from_a_pool


def lost_array():
    width, height, one_channel_of_bytes = 2048, 1024, 1 << 32 | 1
    assert not driver().cuArrayCreate_v2(byref(c_void_p()), (c_uint64 * 3)(width, height, one_channel_of_bytes))


def lost_gibibytes():
    allocate(1024 * MIB)


@functools.cache
def kernel():
    module, function = c_void_p(), c_void_p()
    source = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }"
    assert not driver().cuModuleLoadData(byref(module), source)
    assert not driver().cuModuleGetFunction(byref(function), module, b"k")
    return function


def launch_and_keep(grid, size):
    """As a library does that makes a plan on the host."""
    assert not driver().cuLaunchKernel(kernel(), grid, 1, 1, 1, 1, 1, 0, None, None, None)
    LIBC.malloc(size)


def host_plan_for_each_shape(grids=itertools.count(1)):  # noqa: B008
    launch_and_keep(next(grids), 100 * KIB)


def host_leak_with_one_shape():
    launch_and_keep(1, 100 * KIB)


def large_host_leak_with_new_shapes(grids=itertools.count(1)):  # noqa: B008
    launch_and_keep(next(grids), 4 * MIB)


class Plan:
    def __init__(self, size=WORKSPACE):
        self.workspace = allocate(size)  # Plan

    def __del__(self):
        free(self.workspace)


class Descriptor:
    def __init__(self):
        self.table = allocate(5 * WORKSPACE)
        self.itself = self  # Descriptor

    def __del__(self):
        free(self.table)


class Executor:
    def __init__(self, plan):
        self.plan = plan  # Executor


def plan_in_a_cycle(size=WORKSPACE):
    plan = Plan(size)
    plan.executor = Executor(plan)  # plan_in_a_cycle


def plan_without_a_cycle(size=WORKSPACE):
    plan = Plan(size)
    plan.executor = Executor(weakref.proxy(plan))


def large_plan_in_a_cycle():
    plan_in_a_cycle(4 * MIB)


class ClosedPlan:
    def __init__(self):
        first_use_workspace()
        free(allocate(4 * MIB))
        self.itself = self

    def __del__(self):
        pass


def closed_plan_in_a_cycle():
    ClosedPlan()


def two_cycles():
    plan_in_a_cycle()
    Descriptor()


def cycle_and_loss():
    plan_in_a_cycle()
    lost_on_error()


def finalized_by_weakref():
    executor = Executor(None)
    weakref.finalize(executor, free, allocate(WORKSPACE))
    executor.plan = executor


@functools.cache
def cycle_once():
    plan_in_a_cycle(8 * MIB)


PLANS, RECENT, WINDOW = [], collections.deque(maxlen=2000), []


def plans_in_a_list():
    PLANS.append(Plan())  # plans_in_a_list


def plans_in_a_bounded_deque():
    RECENT.append(Plan(KIB))


def addresses_bounded_by_hand():
    WINDOW.append(allocate(KIB))
    if len(WINDOW) > 300:
        free(WINDOW.pop(0))


@functools.cache
def first_use_workspace():
    return allocate(32 * MIB)


def freed_every_eighth_call():
    WINDOW.append(allocate(MIB))
    if len(WINDOW) == 8:
        for address in WINDOW:
            free(address)
        WINDOW.clear()
