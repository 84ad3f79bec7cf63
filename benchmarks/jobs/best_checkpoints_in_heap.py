"""Training keeps its eight best checkpoints in a heap, to average them. The heap fills, then stays level."""

import copy
import heapq

import torch
from cap import DEVICE
from torch import nn

EXPECT = {"kind": "clean"}
KEEP = 8

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 1)).to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), 1e-2, momentum=0.9)
held_out = torch.randn(64, 256, device=DEVICE)
best = []
for epoch in range(12):
    for _ in range(25):
        rows = torch.randn(16, 256, device=DEVICE)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(rows), rows[:, :1]).backward()
        optimizer.step()
    with torch.no_grad():
        score = -nn.functional.mse_loss(model(held_out), held_out[:, :1]).item()
    entry = (score, epoch, copy.deepcopy(model.state_dict()))
    if len(best) < KEEP:
        heapq.heappush(best, entry)
    else:
        heapq.heappushpop(best, entry)
model.load_state_dict({name: sum(state[name] for _, _, state in best) / len(best) for name in model.state_dict()})
print(f"{nn.functional.mse_loss(model(held_out), held_out[:, :1]).item():.3f}")
