"""Elastic weight consolidation stores the weights and their importance after each task. Every later loss reads them."""

import torch
from cap import DEVICE
from torch import nn

EXPECT = {"kind": "clean"}
TASKS = 6


class Learner:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(784, 400), nn.ReLU(), nn.Linear(400, 10)).to(DEVICE)
        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.05)
        self.anchors = {}

    def task_loss(self, order):
        pixels = torch.randn(32, 784, device=DEVICE)
        return nn.functional.cross_entropy(self.net(pixels[:, order]), pixels[:, :10].argmax(1))

    def penalty(self):
        return sum(
            (importance * (weight - old) ** 2).sum()
            for anchor in self.anchors.values()
            for weight, (old, importance) in zip(self.net.parameters(), anchor, strict=True)
        )

    def learn(self, task):
        order = torch.randperm(784)
        for _ in range(60):
            self.optimizer.zero_grad()
            loss = self.task_loss(order) + 10 * self.penalty()
            loss.backward()
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.task_loss(order).backward()
        self.anchors[task] = [(weight.detach().clone(), weight.grad**2) for weight in self.net.parameters()]
        return loss.item()


learner = Learner()
for task in range(TASKS):
    print(f"task {task}: {learner.learn(task):.3f}")
