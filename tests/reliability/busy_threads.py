"""Captures beside threads that train, clear gradients, free arrays and run finalizers: python busy_threads.py CAPTURES

Each piece of work is done once alone, and has to give the same result every time beside the captures.
"""

import faulthandler
import mmap
import sys
import threading
import weakref
from collections import Counter
from functools import partial

import numpy as np
import torch
from torch.optim.sgd import sgd

import letgo
import letgo._api  # importing beside the threads would take as long as hundreds of captures

# For the function behind torch.optim.SGD. The class imports the compiler, which nearly doubles the cost of a capture.
SGD = {"lr": 0.01, "momentum": 0.5, "weight_decay": 0, "dampening": 0, "nesterov": False, "maximize": False}
CLEARINGS = [
    lambda model: model.zero_grad(),
    lambda model: model.zero_grad(set_to_none=False),
    lambda model: [setattr(weight, "gr" + "ad", None) for weight in model.parameters()],
    lambda model: [delattr(weight, "grad") for weight in model.parameters()],
    lambda model: list(map(torch.Tensor.grad.__set__, model.parameters(), [None] * 4)),
    lambda model: [setattr(weight, "grad", torch.zeros_like(weight)) for weight in model.parameters()],
]


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        context.save_for_backward(value)
        return value * value

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient * context.saved_tensors[0]


def train(rows):
    """With many rows, the buffers are mapped, and a stale pointer into one would fault."""
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64))
    for weight in model.parameters():
        torch.nn.init.constant_(weight, 0.01)
    weights, momenta = list(model.parameters()), [None] * 4
    for clear in CLEARINGS:
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.detach()], lambda packed: packed[0]):
            hidden = model(torch.ones(rows, 64))
        hidden.register_hook(lambda gradient: gradient * 0.5)
        loss = Square.apply(torch.cat([hidden[:1], hidden.sin()])).mean()
        loss.backward()
        with torch.no_grad():
            sgd(weights, [weight.grad for weight in weights], momenta, **SGD)
        clear(model)
        loss.detach_()
    return loss.item()


def drop_graphs():
    total = torch.ones(8, requires_grad=True)
    for _ in range(50):
        total = (total * torch.from_numpy(np.full(8, 0.9, np.float32))).tanh().view(8)
        total.mul(1).add_(1)
    sparse = total.detach().to_sparse()
    total.untyped_storage()
    return sparse.sum().item()


def need_the_last_reference():
    """Each of these raises if anyone else holds the object."""
    array = np.ones(1 << 12)
    holder = [array]
    del holder
    array.resize(1 << 13)
    mapping = mmap.mmap(-1, 1 << 16)
    views = [np.frombuffer(mapping, np.uint8), memoryview(mapping)]
    total = int(views[0].sum())
    del views
    mapping.close()
    return total + array.size


class Finalized:
    def __init__(self, threads):
        self.threads, self.data = threads, torch.ones(1 << 10)

    def __del__(self):
        self.threads.append(threading.get_ident())


def run_finalizers():
    threads = []
    for _ in range(20):
        owners = [Finalized(threads), np.ones(1 << 10), torch.ones(4)]
        for at in 1, 2:
            weakref.finalize(owners[at], lambda: threads.append(threading.get_ident()))
        del owners
    return threads == [threading.get_ident()] * 60


def repeat(work, expected, done, tally):
    while not done.is_set():
        result = work()
        assert result == expected, (work, result, expected)
        tally[work] += 1


def main(captures):
    faulthandler.enable()
    sys.setswitchinterval(0.0005)
    works = partial(train, 8), partial(train, 1024), drop_graphs, need_the_last_reference, run_finalizers
    done, tally = threading.Event(), Counter()
    threads = [threading.Thread(target=repeat, args=(work, work(), done, tally)) for work in works]
    for thread in threads:
        thread.start()
    try:
        for _ in range(captures):
            assert not any(limit.inconclusive for limit in letgo.capture().limits)
            assert all(thread.is_alive() for thread in threads)
    finally:
        done.set()
    print(f"{captures} captures beside {tally.total()} pieces of work")


if __name__ == "__main__":
    main(int(sys.argv[1]))
