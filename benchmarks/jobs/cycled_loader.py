"""Training by steps takes its batches from itertools.cycle, which stores each one for a second pass.

https://github.com/bytedance/UNO/issues/64
"""

import itertools
import sys

import torch
from accelerate import Accelerator
from cap import DEVICE
from torch import nn
from torch.utils.data import DataLoader, Dataset

EXPECT = {"kind": "growth", "bytes_per_call": 1572864}
FIXED = "--fixed" in sys.argv


class Photos(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return {"pixels": torch.rand(3, 128, 128), "label": index % 10}


def repeat(loader):
    while True:
        yield from loader


def main():
    accelerator = Accelerator(cpu=DEVICE == "cpu")
    model = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(Photos(), batch_size=8))
    batches = repeat(loader) if FIXED else itertools.cycle(loader)  # <- culprit
    for step in range(300):
        batch = next(batches)  # <- culprit
        loss = nn.functional.cross_entropy(model(batch["pixels"]), batch["label"])
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        if step % 100 == 0:
            accelerator.print(f"step {step}: {loss.item():.3f}")


main()
