"""Which device an uncaught error is about, and what was asked for."""

import concurrent.futures.process
import mmap
import sys

import pytest
from support import MIB, needs, run_python

from letgo._session.job.oom_events import fatal_oom

GIB = 1 << 30
LEVELS = {"cpu": 9 * GIB, "cuda:0": GIB, "cuda:1": MIB, "cuda:2": 2 * GIB}


def event_of(error, levels=LEVELS):
    return fatal_oom(error, levels, 0)


def raised_by(function):
    with pytest.raises(Exception) as caught:
        function()
    return caught.value


ASYNC = """Allocation on device 1 would exceed allowed memory. (out of memory)
Currently allocated     : 3.00 GiB
Requested               : 2.00 GiB
Device limit            : 4.00 GiB
Free (according to CUDA): 8.00 MiB"""
NATIVE = "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 1 has a total capacity of 4.00 GiB of which 2.00 MiB is"
REJECTED = (
    "CUDA out of memory. Allocation was preemptively rejected because it would exceed per_process_memory_fraction"
    " limit. Requested size: 1024.00 MiB"
)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (NATIVE, ("cuda:1", 20 * MIB, 2 * MIB)),
        (NATIVE.replace("CUDA", "HIP"), ("cuda:1", 20 * MIB, 2 * MIB)),
        (ASYNC, ("cuda:1", 2 * GIB, 8 * MIB)),
        (REJECTED, ("cuda:2", GIB, None)),
        ("Allocation on device ", ("cuda:2", 0, None)),
        (NATIVE.replace("CUDA", "XPU"), None),
    ],
    ids=["native", "ROCm", "cudaMallocAsync", "rejected", "cut short", "another accelerator"],
)
def test_torchs_allocators(message, expected):
    import torch

    event = event_of(torch.OutOfMemoryError(message))
    assert (event and (event.device, event.requested, event.free)) == expected


@pytest.mark.parametrize(
    ("message", "device", "size"),
    [
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.", "cuda:2", 4096),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 2.00GiB.", "cuda:2", 2 * GIB),
        ("RESOURCE_EXHAUSTED: Failed to allocate request for 1.00MiB (1048576B) on device ordinal 1", "cuda:1", MIB),
        ("CUDA error: out of memory", "cuda:2", 0),
        ("CUDA driver error: out of memory", "cuda:2", 0),
        ("Triton Error [CUDA]: out of memory", "cuda:2", 0),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "cuda:2", 0),
        ("cuFFT error: CUFFT_ALLOC_FAILED", "cuda:2", 0),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED", "cpu", 0),
        ("cudaErrorMemoryAllocation: out of memory", "cuda:2", 0),
    ],
)
def test_other_cuda_libraries(message, device, size):
    event = event_of(RuntimeError(message))
    assert (event.device, event.requested) == (device, size)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems grant any size")
def test_the_hosts_real_errors():
    import numpy as np
    import torch

    requests = [
        (lambda: np.empty(1 << 50, np.uint8), 1 << 50),
        (lambda: np.empty(1010 << 40, np.uint8), 1010 << 40),
        (lambda: np.empty(1 << 61, np.uint8), 1 << 61),
        (lambda: torch.empty(1 << 50, dtype=torch.uint8), 1 << 50),
        (lambda: torch.empty(1 << 50, 0).unbind(), 0),
        (lambda: mmap.mmap(-1, 1 << 60), 0),
        (lambda: bytes(1 << 60), 0),
    ]
    for request, size in requests:
        event = event_of(raised_by(request))
        assert (event.device, event.requested) == ("cpu", size)


def in_child(source, levels=LEVELS, **env):
    """The device and the size, for each error that the source gives to `show`."""
    prelude = f"""
import sys
from letgo._session.job.oom_events import fatal_oom
def show(error):
    event = fatal_oom(error, {levels}, 0)
    print(event and f"{{event.device}},{{event.requested}}")
def attempt(function):
    try:
        function()
    except Exception as error:
        print(repr(error), error, file=sys.stderr)
        show(error)
"""
    done = run_python("-c", prelude + source, env=env)
    assert done.returncode == 0, done.stderr
    print(done.stderr)
    return done.stdout.split()


@pytest.mark.slow
def test_jax_on_the_host():
    needs("jax")
    source = "import jax; attempt(lambda: jax.numpy.ones(1 << 50, 'uint8').block_until_ready())"
    assert in_child(source, JAX_PLATFORMS="cpu") == [f"cpu,{1 << 50}"]


def test_ray_kills_for_the_hosts_memory_and_relays_a_workers_errors():
    needs("ray")
    source = f"""
from ray.exceptions import OutOfMemoryError, RayTaskError
show(OutOfMemoryError("Task was killed due to the node running low on memory. GPU 0 was assigned to it."))
show(RayTaskError("f", "", RuntimeError({NATIVE!r}), "worker", 1, "localhost").as_instanceof_cause())
show(RayTaskError("f", {NATIVE!r}, ValueError(), "worker", 1, "localhost"))
"""
    assert in_child(source) == ["cpu,0", "None", "None"]


def test_a_class_of_the_same_name_is_no_oom():
    assert event_of(type("OutOfMemoryError", (Exception,), {})("the database is full")) is None


def test_another_processs_gpu_is_not_this_ones():
    import torch
    from torch._utils import ExceptionWrapper

    def relayed(where):
        try:
            raise torch.OutOfMemoryError(NATIVE)
        except RuntimeError:
            wrapper = ExceptionWrapper(where=where)
        return raised_by(wrapper.reraise)

    pooled = concurrent.futures.process._rebuild_exc(torch.OutOfMemoryError(NATIVE), "")
    assert event_of(pooled) is None and event_of(relayed("in DataLoader worker process 0")) is None
    assert event_of(relayed("in replica 1 on device 1")).device == "cuda:1"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("library", "request_", "env"),
    [
        ("torch", "torch.empty(1 << 40, dtype=torch.uint8, device='cuda')", {}),
        (
            "torch",
            "torch.empty(1 << 40, dtype=torch.uint8, device='cuda')",
            {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
        ),
        ("cupy", "cupy.empty(1 << 40, 'uint8')", {}),
        ("jax", "jax.numpy.ones(1 << 40, 'uint8').block_until_ready()", {}),
        ("jax", "jax.numpy.ones(1 << 40, 'uint8').block_until_ready()", {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}),
    ],
    ids=["torch", "cudaMallocAsync", "cupy", "jax", "jax without a pool"],
)
def test_a_gpus_real_errors(library, request_, env):
    needs(library)
    source = f"import {library}; attempt(lambda: {request_})"
    env = env | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_FLAGS": "--xla_gpu_autotune_level=0"}
    assert in_child(source, {"cuda:0": 0}, **env) == [f"cuda:0,{1 << 40}"]


@pytest.mark.gpu
def test_an_error_that_names_no_device_is_about_torchs():
    source = f"""
import torch
torch.cuda.init()
show(RuntimeError("CUDA error: out of memory"))
print(torch._C._cuda_hasPrimaryContext(0))
kept = torch.ones(8, device="cuda")
torch.cuda.set_per_process_memory_fraction(0.5)
show(torch.OutOfMemoryError({REJECTED!r}))
event = fatal_oom(torch.OutOfMemoryError({REJECTED!r}), {{}}, 0)
print(round(event.total / event.cap))
"""
    assert in_child(source, {}) == ["cuda:0,0", "False", f"cuda:0,{GIB}", "2"]
