"""A teacher labels the data once, and is not called again. It stays loaded, and the student does not fit."""

import sys

import torch
from cap import DEVICE, leave
from torch import nn

EXPECT = {"kind": "oom", "cause": "held_past_use", "status": 1}
FIXED = "--fixed" in sys.argv


def network(width, depth):
    hidden = [layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(nn.Linear(64, width), *hidden, nn.Linear(width, 10)).to(DEVICE)


class Distiller:
    def __init__(self, rows):
        self.rows = rows
        self.teacher = network(2048, 20).eval()  # <- culprit

    def label(self):
        with torch.no_grad():
            self.soft_labels = self.teacher(self.rows).softmax(1)  # <- culprit
        if FIXED:
            del self.teacher

    def train(self):
        student = network(1024, 12)
        optimizer = torch.optim.Adam(student.parameters(), 1e-4)
        for step in range(24):
            batch = slice(step % 8 * 8, step % 8 * 8 + 8)
            optimizer.zero_grad()
            nn.functional.cross_entropy(student(self.rows[batch]), self.soft_labels[batch]).backward()
            optimizer.step()


torch.optim.Adam(nn.Linear(1, 1).parameters())
leave(440)
distiller = Distiller(torch.randn(64, 64, device=DEVICE))  # <- culprit
distiller.label()  # <- culprit
distiller.train()
