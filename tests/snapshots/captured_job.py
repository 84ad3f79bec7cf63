"""Saves five captures of a job with growth, two cycles, a bounded cache and a kept graph into the given folder."""

import gc
import inspect
import sys
from collections import deque

import torch

import letgo

weight = torch.ones(512, 512, requires_grad=True)
history, recent, total = [], deque(maxlen=2), 0


def caller():
    frame = inspect.currentframe()
    return frame.f_back.f_code.co_name


def step():
    global total
    activations = torch.ones(512, 512)
    history.append({"by": caller(), "output": activations.clone()})
    recent.append(activations[:1].clone())
    total = total + (weight * torch.ones(512, 512)).sum()
    knot = [torch.ones(512, 512)]
    knot.append(knot)


if __name__ == "__main__":
    gc.disable()
    for number in range(5):
        for _ in range(3):
            step()
        letgo.save(letgo.capture(), f"{sys.argv[1]}/{number}.letgo")
