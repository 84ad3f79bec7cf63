"""Programs for `letgo run`: python jobs.py NAME"""

import resource
import sys
import time

import numpy as np

import letgo


def leak():
    import torch

    model = torch.nn.Linear(64, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = []
    for _ in range(80):
        batch = torch.ones(4096, 64)
        model(batch).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        batches.append(batch)
        time.sleep(0.02)


def oom():
    letgo.step()
    with open("/proc/self/statm") as statm:
        limit = int(statm.read().split()[0]) * resource.getpagesize() + (3 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    history = []
    while True:
        history.append(np.empty(100 << 20, np.uint8))
        letgo.step()


def native():
    import cuda_calls

    for _ in range(100):
        cuda_calls.lost_on_error()
        time.sleep(0.01)
        letgo.step()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
