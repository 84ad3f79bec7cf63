"""The ledger with torch and NVIDIA's libraries."""

import json

import pytest
from ledger_support import GPU_CALLS, errors, line_of, places
from support import MIB, needs

pytestmark = pytest.mark.gpu

ACCOUNT = """
import json, os, subprocess, letgo
with letgo.scope():
    import gpu_calls
for _ in range(3):
    gpu_calls.gpt2_step()
gpu_calls.torch.cuda.synchronize()
account = letgo.analyze(letgo.capture()).to_dict()["account"]["cuda:0"]
query = "nvidia-smi --query-compute-apps=pid,used_memory --format=csv,noheader,nounits"
used = dict(map(int, row.split(",")) for row in subprocess.check_output(query.split(), text=True).splitlines())
print(json.dumps([account, used[os.getpid()] << 20, gpu_calls.torch.cuda.memory_reserved()]))
"""
PROFILE = """
import json, letgo, torch
matrix = torch.ones(256, 256, device="cuda")
def multiply():
    (matrix @ matrix).sum().item()
before = letgo.check(multiply, calls=4).to_dict()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    multiply()
events = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())
print(json.dumps([before["limits"], events, letgo.check(multiply, calls=4).to_dict()["limits"]]))
"""
WORK_AREA = """
from gpu_calls import *
plan, size = FftPlan(), c_size_t()
assert not cufft.cufftGetSize(plan.handle, byref(size))
print(size.value)
"""


@pytest.fixture
def gpu(make_machine):
    return make_machine(real=True)


def test_cufft_plans_that_wait_for_the_collector(gpu):
    report = gpu.check(GPU_CALLS, "plans_wait", "--control", "plans_control")
    (finding,) = errors(report)
    assert (finding["kind"], finding["device"]) == ("cycle", "cuda:0")
    assert finding["bytes_per_call"] == pytest.approx(int(gpu.python("-c", WORK_AREA)), rel=0.01)
    assert places(finding)[0] in (line_of(GPU_CALLS, "Transform"), line_of(GPU_CALLS, "plans_wait"))
    assert line_of(GPU_CALLS, "FftPlan") in places(finding)
    assert "cufftPlan1d (cuFFT)" in finding["details"][0]
    assert report["account"]["cuda:0"]["allocated"] == 8 * MIB  # torch sees only the signal


def test_a_cuda_malloc_lost_on_an_error_path(gpu):
    (finding,) = errors(gpu.check(GPU_CALLS, "error_path", "--control", "error_path_control"))
    assert (finding["kind"], finding["bytes_per_call"]) == ("unknown_holder", 4 * MIB)
    assert places(finding)[0] == line_of(GPU_CALLS, "supports")
    assert "cudaMalloc" in finding["summary"]


@pytest.mark.parametrize(
    ("function", "control"), [("plans_wait_fixed", "plans_control"), ("error_path_fixed", "error_path_control")]
)
def test_the_fixed_forms_are_level_with_the_control(gpu, function, control):
    report = gpu.check(GPU_CALLS, function, "--control", control)
    assert (report["verdict"], report["findings"]) == ("pass", [])


@pytest.mark.parametrize(
    "function",
    [
        "libraries",
        "new_fft_length",
        "new_matmul_shape",
        "new_image_size",
        "new_stream",
        "larger_segments",
        "pinned_copies",
        "graph_replay",
        "cupy_fft",
        "jax_matmul",
    ],
)
def test_healthy_code_passes(gpu, function):
    pytest.importorskip({"cupy_fft": "cupy", "jax_matmul": "jax"}.get(function, "torch"))
    report = gpu.check(GPU_CALLS, function, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    assert report["verdict"] == "pass", report["findings"]


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_the_account_of_gpt2_agrees_with_nvidia_smi(gpu, allocator):
    needs("transformers")
    account, used, reserved = json.loads(gpu.python("-c", ACCOUNT, PYTORCH_CUDA_ALLOC_CONF=allocator))
    print(allocator, used, account)
    lines = account["lines"]
    assert sum(lines.values()) - lines.get("other processes", 0) == pytest.approx(used, rel=0.01)
    assert abs(lines.get("unexplained", 0)) < 0.02 * used
    assert account["reserved"] == reserved
    assert lines["context"] < 0.1 * used


def test_torchs_profiler_gets_its_cuda_events(gpu):
    before, events, after = json.loads(gpu.python("-c", PROFILE))
    assert before == [] and events >= 2
    assert [limit["code"] for limit in after] == ["ledger_aside"]


def test_tritons_profiler_gets_its_kernels(gpu, tmp_path):
    needs("triton")
    source = f"""
import letgo, torch, triton.profiler as proton
letgo.check(lambda: torch.ones(8, device="cuda").sum().item(), calls=4)
proton.start({str(tmp_path / "profile")!r})
torch.ones(8, device="cuda").sum().item()
proton.finalize()
"""
    gpu.python("-c", source)
    assert "reduce_kernel" in (tmp_path / "profile.hatchet").read_text()
