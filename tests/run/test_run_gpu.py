"""Real CUDA OOMs. None fills the device, which other tests use at the same time."""

import pytest
from jobs import Job

pytestmark = pytest.mark.gpu

GIB = 1 << 30
PRELUDE = """
import gc, sys, time, torch
GIB = 1 << 30
def cap(size):
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.get_device_properties(0).total_memory)
def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")
model = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, 2048)).cuda()
optimizer = torch.optim.Adam(model.parameters(), capturable=True)
def train(rows=64):
    model(torch.ones(rows, 2048, device="cuda")).tanh().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
LEAK = """
def main():
    cap(4 * GIB)
    history = []
    while True:
        history.append(block(int(sys.argv[1]) << 20))  # <- culprit
        train()
main()
"""


@pytest.mark.parametrize("mebibytes", [32, 600])
def test_a_leak_is_the_cause_however_soon_it_fills_the_device(tmp_path, mebibytes):
    job = Job(tmp_path, PRELUDE + LEAK)
    done = job.run(mebibytes)
    assert done.status == 1 and "torch.OutOfMemoryError: CUDA out of memory" in done.stderr
    assert done.oom["cause"] == "leak" and job.blames_the_line(done.oom)
    assert done.report == job.offline().report


def test_an_allocator_without_observers_is_explained_at_exit(tmp_path):
    job = Job(tmp_path, PRELUDE + LEAK)
    done = job.run(64, env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert done.oom["cause"] == "leak" and job.blames_the_line(done.oom)
    assert " MiB failed on cuda:0" in done.oom["summary"] and "the device had" in done.oom["details"][0]


def test_a_rejected_request_has_its_size(tmp_path):
    import torch

    if "num_oom_rejections" not in torch.cuda.memory_stats.__doc__:
        pytest.skip("needs throw_on_cudamalloc_oom")
    settings = "per_process_memory_fraction:0.05,throw_on_cudamalloc_oom:True"
    job = Job(tmp_path, PRELUDE + LEAK.replace("cap(4 * GIB)", ""))
    done = job.run(64, env={"PYTORCH_CUDA_ALLOC_CONF": settings})
    assert done.oom["cause"] == "leak" and " MiB failed on cuda:0" in done.oom["summary"]


CYCLE = """
class Node:
    def __init__(self):
        self.data = block(64 << 20)
        self.me = self  # <- culprit
gc.disable()
cap(4 * GIB)
for _ in range(200):
    node = Node()
    train()
"""


def test_garbage_is_the_cause_and_the_guard_prevents_it(tmp_path):
    job = Job(tmp_path, PRELUDE + CYCLE)
    done = job.run()
    assert done.oom["cause"] == "garbage" and job.blames_the_line(done.oom)
    guarded = job.run(options=["--guard"])
    assert guarded.status == 0 and "guarded" in guarded.limits
    assert job.blames_the_line(guarded.errors[0])


def test_a_failure_in_backward_lists_the_holders(tmp_path):
    source = """
for _ in range(25):
    train()
cap(4 * GIB)
class Greedy(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: grad + torch.ones(8 * GIB, device="cuda")[0])
loss = Greedy.apply(model(torch.ones(32768, 2048, device="cuda"))).sum()
loss.backward()
"""
    done = Job(tmp_path, PRELUDE + source).run()
    assert done.oom["cause"] == "too_large" and done.oom["severity"] == "error"
    notes = " ".join(finding["summary"] for finding in done.report["findings"])
    assert "`model`" in notes and "`optimizer.state`" in notes and "saved for backward" in notes


def test_fragmentation(tmp_path):
    source = """
cap(4 * GIB)
pins = []
for _ in range(7):
    block(GIB // 2)
    pins.append([block(4 << 20), block(GIB // 2 - (4 << 20))])
pins = [pair[0] for pair in pins]
block(GIB)
"""
    assert Job(tmp_path, PRELUDE + source).run().oom["cause"] == "fragmentation"


def test_another_process(tmp_path):
    import torch

    total = torch.cuda.mem_get_info()[1]
    hog = torch.empty(total * 3 // 10, dtype=torch.uint8, device="cuda")
    try:
        assert Job(tmp_path, PRELUDE + f"train()\nblock({total * 3 // 4})").run().oom["cause"] == "other_process"
    finally:
        del hog
        torch.cuda.empty_cache()


def test_an_autotuner_is_captured_a_few_times_and_passes(tmp_path):
    source = """
cap(GIB)
for _ in range(1000):
    try:
        block(2 * GIB)
    except torch.OutOfMemoryError:
        pass
for _ in range(25):
    train()
"""
    job = Job(tmp_path, PRELUDE + source)
    done = job.run()
    assert (done.status, done.report["verdict"], done.oom["severity"]) == (0, "pass", "note")
    assert any("1,000 requests failed" in detail for detail in done.oom["details"])
    assert int(job.files("exit")[0].name.split("-")[-2]) < 16  # captures are numbered


def test_a_cuda_graph_capture_survives_steps_requests_and_the_guard(tmp_path):
    source = """
import pathlib, letgo
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(5):
        train()
torch.cuda.current_stream().wait_stream(side)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    train()  # a capture is due at this step
    pathlib.Path("captures/capture-now").touch()
    for _ in range(100):
        time.sleep(0.01)
    pathlib.Path("captures/capture-now").touch()
    time.sleep(3)  # blocked, so letgo's thread cannot ask whether a graph is being captured
before = model[0].weight.clone()
graph.replay()
print(bool((model[0].weight != before).any()))
"""
    job = Job(tmp_path, PRELUDE + source)
    done = job.run(options=["--budget", "1MiB"])
    assert (done.status, done.stdout) == (0, "True\n"), done.stderr
    assert job.files("request")


def test_pinned_memory_is_on_its_line_of_the_account(tmp_path):
    body = "for _ in range(3):\n    torch.empty(GIB // 4, dtype=torch.uint8, pin_memory=True)\n    train()"
    lines = Job(tmp_path, PRELUDE + body).run().report["account"]["cpu"]["lines"]
    assert [size for name, size in lines.items() if "pinned" in name] == [pytest.approx(GIB / 4, rel=0.05)]


def test_forked_workers_beside_a_pinning_thread_pass(tmp_path):
    body = """
rows = torch.utils.data.TensorDataset(torch.ones(640, 1 << 14))
total = 0
for _ in range(3):
    for (batch,) in torch.utils.data.DataLoader(rows, 16, num_workers=2, pin_memory=True):
        total += int(batch.cuda(non_blocking=True).sum())
        train()
print(total)
"""
    done = Job(tmp_path, PRELUDE + body).run()
    assert (done.status, done.stdout, done.report["verdict"]) == (0, f"{3 * 640 << 14}\n", "pass"), done.report
