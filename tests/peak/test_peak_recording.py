"""The record agrees with the allocator and changes nothing, whatever part of PyTorch the program uses."""

import threading
import weakref
from contextlib import nullcontext

import pytest
from support import MIB, slow

import letgo

torch = pytest.importorskip("torch")
from peak_support import at_rest, measured, peak_on, recorded, savings  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

ROWS = 4096


def network(device):
    return nn.Sequential(*(nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)) for _ in range(4))).to(
        device
    )


def train(device, forward=lambda model, batch: model(batch), around=nullcontext, wrap=lambda model: model):
    model = wrap(network(device))
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for _ in range(3):
        with around():
            loss = forward(model, torch.randn(ROWS, 64, device=device)).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def autocast(device):
    return train(device, around=lambda: torch.autocast(device, torch.bfloat16))


def checkpointed(device, reentrant=False):
    def forward(model, batch):
        batch.requires_grad_()
        for block in model:
            batch = checkpoint(block, batch, use_reentrant=reentrant)
        return batch

    return train(device, forward)


def checkpointed_reentrant(device):
    return checkpointed(device, reentrant=True)


def compiled_eagerly(device):
    return train(device, wrap=lambda model: torch.compile(model, backend="aot_eager", fullgraph=True))


def compiled(device):
    return train(device, wrap=lambda model: torch.compile(model, fullgraph=True))


def gradient_penalty(device):
    def forward(model, batch):
        return torch.autograd.grad(model(batch.requires_grad_()).sum(), batch, create_graph=True)[0]

    return train(device, forward)


def functional(device):
    model, batch = network(device), torch.randn(64, 16, 64, device=device)
    gradient = torch.func.grad(lambda weights, rows: torch.func.functional_call(model, weights, rows).sum())
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    return [part.sum().item() for part in torch.func.vmap(gradient, (None, 0))(weights, batch).values()]


def saved_with_hooks(device):
    return train(device, around=lambda: torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, torch.Tensor.float))


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def under_a_mode(device):
    return train(device, around=Passing)


def on_a_thread(device):
    losses = []
    thread = threading.Thread(target=lambda: losses.extend(train(device)))
    thread.start()
    thread.join()
    return losses


def odd_tensors(device):
    dense = torch.randn(1024, 1024, device=device)
    sparse, nested = dense.relu().to_sparse(), torch.nested.nested_tensor([dense, dense[:5]], layout=torch.jagged)
    absent = torch.empty(1 << 30, device="meta") * 2
    with torch.inference_mode():
        return (sparse + sparse).sum().item(), (nested * 2).values().sum().item(), absent.shape, dense[:0].tolist()


PROGRAMS = [
    train, checkpointed, functional, *map(slow, (autocast, checkpointed_reentrant, gradient_penalty, saved_with_hooks)),
    slow(under_a_mode), odd_tensors, slow(compiled_eagerly), slow(compiled),
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_peak_is_the_allocators_and_the_results_are_the_same(program, device):
    program(device)  # caches fill
    rise, expected = measured(program, device)
    rest = at_rest(device)
    report, result = recorded(program, device)
    peak = peak_on(report, device)
    assert result == expected
    assert peak["bytes"] - rest == pytest.approx(rise, rel=0.01)
    assert sum(holder["bytes"] for holder in peak["holders"]) == peak["bytes"]
    assert sum(holder["bytes"] for holder in peak["holders"] if holder["category"] == "unknown") <= rest
    assert savings(report, ["needless_graph"]) == []


@pytest.mark.slow
def test_another_threads_work_is_recorded_and_named(device):
    report, result = recorded(on_a_thread, device)
    assert result == measured(train, device)[1]
    made = [holder for holder in peak_on(report, device)["holders"] if holder["category"] != "unknown"]
    names = [holder["name"] for holder in made if holder["name"] != "cuBLAS workspaces"]  # one for each thread
    assert names[0].startswith("saved by model")
    assert sum(holder["bytes"] for holder in made) >= peak_on(report, device)["bytes"] - at_rest(device)


@pytest.mark.slow
def test_the_programs_own_profiler_sees_what_it_would_have(device):
    def profiled(device):
        with torch.profiler.profile(profile_memory=True, record_shapes=True) as profile:
            train(device)
        return {event.key: event.count for event in profile.key_averages() if event.key.startswith("aten::")}

    report, counts = recorded(profiled, device)
    assert counts == profiled(device) and counts["aten::gelu"] == 12
    assert peak_on(report, device)["bytes"] > 32 * MIB


def test_no_tensor_is_kept_alive(device):
    with letgo.peak():
        for _ in range(3):
            tensor = torch.ones(8 * MIB, device=device)
            watched = weakref.ref(tensor.add_(1))
            del tensor
            assert watched() is None


def test_a_block_within_a_block_says_so_and_leaves_the_outer_one_whole(device):
    with letgo.peak() as outer:
        with letgo.peak() as inner:
            torch.ones(16 * MIB, device=device)
        torch.ones(32 * MIB, device=device)
    assert [limit.code for limit in inner.report.limits] == ["nested_peak"]
    assert peak_on(outer.report.to_dict(), device)["bytes"] >= 128 * MIB


@pytest.mark.gpu
def test_what_a_cuda_graph_reads_is_never_called_unused():
    class Runner:
        def __init__(self):
            self.table, self.graph = torch.ones(64 * MIB, device="cuda"), torch.cuda.CUDAGraph()
            self.table.sum()
            with torch.cuda.graph(self.graph):
                self.total = self.table.sum()

    def serve(device):
        runner = Runner()
        for _ in range(3):
            torch.ones(64 * MIB, device=device).mul_(2)
            runner.graph.replay()
        return runner.total.item()

    report, total = recorded(serve, "cuda")
    assert total == 64 * MIB and savings(report) == []
