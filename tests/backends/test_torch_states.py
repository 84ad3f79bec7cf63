"""Whatever state a program leaves its tensors in, a capture reads them all, with no warning."""

import random
import warnings
from contextlib import nullcontext, suppress

import pytest
import torch

import letgo


class Aliasing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.save_for_backward(value, None)
        return value.view_as(value)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def with_gradient(tensor):
    tensor.grad = torch.ones_like(tensor)


def without_memory(tensor):
    copy = tensor.clone()
    copy.untyped_storage().resize_(0)
    return copy


MODES = [nullcontext, nullcontext, nullcontext, torch.no_grad, torch.inference_mode]
OPERATIONS = [
    lambda x: torch.ones(4, 4, requires_grad=True),
    lambda x: torch.ones(4, 4),
    lambda x: x * x,
    lambda x: x.tanh(),
    lambda x: x[:2],
    lambda x: x[torch.tensor([0])],
    lambda x: x.t(),
    lambda x: x.split(2)[0],
    lambda x: x.unbind()[0],
    lambda x: x.expand(2, *x.shape),
    lambda x: torch.complex(x, x).conj().imag,
    lambda x: x.to_sparse(),
    lambda x: x.to_sparse_csr(),
    lambda x: x.values(),
    lambda x: x.to("meta"),
    lambda x: torch.nested.as_nested_tensor([x, x]),
    lambda x: torch.nn.Parameter(x),
    lambda x: torch.from_numpy(x.numpy()),
    lambda x: torch._foreach_mul([x, x], 2)[0],
    Aliasing.apply,
    lambda x: x.add_(1),
    lambda x: x.mul_(torch.ones((), requires_grad=True)),
    lambda x: x.detach(),
    lambda x: x.detach_(),
    lambda x: x.requires_grad_(),
    lambda x: x.requires_grad_(False),
    lambda x: x.retain_grad(),
    lambda x: x._base is None and x.register_hook(lambda gradient: gradient),  # on a changed view, torch crashes
    lambda x: x.sum().backward(),
    lambda x: x.sum().backward(create_graph=True),
    with_gradient,
]
# torch itself may crash if their results are used again.
LAST_OPERATIONS = [
    lambda x: x.view(torch.int32),
    lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
    torch._lazy_clone,
    without_memory,
]


def random_tensors(seed, programs=60, length=12):
    chance, made = random.Random(seed), []
    for _ in range(programs):
        tensors = [torch.ones(4, 4, requires_grad=True) * 2]
        for operation in [*chance.choices(OPERATIONS, k=length), chance.choice(LAST_OPERATIONS)]:
            with suppress(RuntimeError, TypeError, IndexError, ValueError, AssertionError), chance.choice(MODES)():
                result = operation(chance.choice(tensors))
                tensors += [result] if isinstance(result, torch.Tensor) else []
        made += tensors
    return made


@pytest.mark.parametrize("seed", range(3))
def test_a_capture_reads_tensors_in_any_state(seed):
    with warnings.catch_warnings(action="ignore"):
        tensors = random_tensors(seed)
    with warnings.catch_warnings(action="always", record=True) as warned:
        capture = letgo.capture()
    assert not [limit for limit in capture.limits if limit.code.startswith(("torch", "autograd"))]
    assert not warned
    holding = {id(tensor) for tensor in tensors if type(tensor) is torch.Tensor and not tensor.is_meta}
    assert holding <= {node.address for node in capture.graph.nodes}
