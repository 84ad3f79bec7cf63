"""Q-learning from pixels. The replay memory grows for two thirds of the run, and then overwrites its oldest entries.

https://github.com/toshikwa/sac-discrete.pytorch/issues/28
"""

import copy
import random

import numpy as np
import torch
from cap import DEVICE
from torch import nn

EXPECT = {"kind": "clean"}


class ReplayMemory:
    def __init__(self, capacity):
        self.capacity = capacity
        self.transitions = []
        self.position = 0

    def push(self, *transition):
        if len(self.transitions) < self.capacity:
            self.transitions.append(None)
        self.transitions[self.position] = transition
        self.position = (self.position + 1) % self.capacity

    def sample(self, count):
        columns = zip(*random.sample(self.transitions, count), strict=True)
        return [torch.as_tensor(np.array(column), device=DEVICE) for column in columns]


rng = np.random.default_rng(0)
online = nn.Sequential(nn.Conv2d(4, 8, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(800, 4)).to(DEVICE)
target = copy.deepcopy(online)
optimizer = torch.optim.RMSprop(online.parameters(), 1e-4)
memory = ReplayMemory(4000)
screen = rng.integers(256, size=(4, 84, 84), dtype=np.uint8)
for frame in range(6000):
    following = rng.integers(256, size=(4, 84, 84), dtype=np.uint8)
    memory.push(screen, random.randrange(4), np.float32(random.random()), following)
    screen = following
    if frame >= 200 and frame % 8 == 0:
        states, actions, rewards, next_states = memory.sample(16)
        with torch.no_grad():
            goal = rewards + 0.99 * target(next_states / 255).max(1).values
        loss = nn.functional.smooth_l1_loss(online(states / 255).gather(1, actions[:, None])[:, 0], goal)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if frame % 1000 == 0:
        target.load_state_dict(online.state_dict())
