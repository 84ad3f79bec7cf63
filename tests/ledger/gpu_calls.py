"""Functions that use NVIDIA's libraries and torch, and so need a GPU."""

import ctypes
import functools
import itertools
import weakref
from ctypes import byref, c_int, c_size_t, c_void_p

import torch

MIB = 1 << 20
SIGNAL, BATCH, C2C = 1 << 20, 1, 0x29
signal = torch.ones(SIGNAL, dtype=torch.complex64, device="cuda")
calls = itertools.count()


def loaded(name):
    """The copy that torch has loaded."""
    with open("/proc/self/maps") as maps:
        return ctypes.CDLL(next(line.split()[-1] for line in maps if f"/{name}.so" in line))


cufft, cudart = loaded("libcufft"), loaded("libcudart")


class FftPlan:
    def __init__(self):
        self.handle = c_int()
        assert not cufft.cufftPlan1d(byref(self.handle), SIGNAL, C2C, BATCH)  # FftPlan

    def __del__(self):
        cufft.cufftDestroy(self.handle)


class Transform:
    def __init__(self, plan):
        self.plan = plan  # Transform

    def run(self):
        assert not cufft.cufftExecC2C(self.plan.handle, c_void_p(signal.data_ptr()), c_void_p(signal.data_ptr()), -1)
        torch.cuda.synchronize()


def plans_wait():
    plan = FftPlan()
    plan.transform = Transform(plan)  # plans_wait
    plan.transform.run()


def plans_wait_fixed():
    plan = FftPlan()
    plan.transform = Transform(weakref.proxy(plan))
    plan.transform.run()


def plans_control():
    Transform(FftPlan()).run()


def plans_never_destroyed():
    assert not cufft.cufftPlan1d(byref(c_int()), SIGNAL, C2C, BATCH)  # plans_never_destroyed


def supports(width):
    workspace = c_void_p()
    assert not cudart.cudaMalloc(byref(workspace), c_size_t(4 * MIB))  # supports
    if width % 2 == 0:
        return False
    cudart.cudaFree(workspace)
    return True


def supports_guarded(width):
    workspace = c_void_p()
    assert not cudart.cudaMalloc(byref(workspace), c_size_t(4 * MIB))
    try:
        return width % 2 == 1
    finally:
        cudart.cudaFree(workspace)


def error_path():
    assert not supports(4)


def error_path_fixed():
    assert not supports_guarded(4)


def error_path_control():
    assert supports(3)


class Foreign:
    """Memory from cudaMalloc that torch can look into."""

    def __init__(self, size):
        self.address = c_void_p()
        assert not cudart.cudaMalloc(byref(self.address), c_size_t(size))
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (self.address.value, False)}
        self.__cuda_array_interface__["version"] = 2

    def __del__(self):
        cudart.cudaFree(self.address)


KEPT = []


def foreign_tensors_kept():
    KEPT.append(torch.as_tensor(Foreign(2 * MIB), device="cuda"))


# Healthy from here on.


def libraries():
    matrix = torch.randn(256, 256, device="cuda")
    torch.linalg.inv(matrix @ matrix)
    torch.linalg.svd(matrix)
    torch.fft.fft2(matrix)
    torch.sparse.mm(matrix.to_sparse_csr(), matrix)
    images = torch.randn(4, 8, 32, 32, device="cuda", requires_grad=True)
    torch.nn.functional.conv2d(images, torch.randn(8, 8, 3, 3, device="cuda")).sum().backward()


def new_fft_length():
    torch.fft.fft(torch.ones(20000 + next(calls), device="cuda"))


def new_matmul_shape():
    call = next(calls)
    dtype = (torch.float32, torch.float16, torch.bfloat16)[call % 3]
    torch.ones(16 + 13 * call, 512, device="cuda", dtype=dtype) @ torch.ones(
        512, 8 + 7 * call, device="cuda", dtype=dtype
    )


def new_image_size():
    images = torch.ones(2, 16, 16 + next(calls), 32, device="cuda", requires_grad=True)
    torch.nn.functional.conv2d(images, torch.ones(16, 16, 3, 3, device="cuda")).sum().backward()


def larger_segments():
    torch.empty(10 * MIB + next(calls) * MIB // 4, dtype=torch.uint8, device="cuda")


def pinned_copies():
    torch.ones(MIB).pin_memory().to("cuda", non_blocking=True)
    torch.cuda.synchronize()


def new_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.ones(64, 64, device="cuda") @ torch.ones(64, 64, device="cuda")
    torch.cuda.synchronize()


@functools.cache
def captured_graph():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = torch.ones(16 * MIB, device="cuda").mul(2).sum()
    return graph, total


def graph_replay():
    captured_graph()[0].replay()


def cupy_fft():
    import cupy

    cupy.fft.fft(cupy.ones(20000 + next(calls) % 40, dtype="complex64")).sum()


def jax_matmul():
    import jax.numpy as jnp

    (jnp.ones((512, 512)) @ jnp.ones((512, 512))).block_until_ready()


@functools.cache
def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config())
        return model, torch.optim.AdamW(model.parameters()), torch.randint(50257, (8, 512))


def gpt2_step():
    model, optimizer, tokens = gpt2()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
