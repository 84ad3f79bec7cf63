"""A live view of an optimisation calls imshow on the same axes at each step. Every earlier image stays beneath.

https://github.com/matplotlib/matplotlib/issues/3405
"""

import sys

import matplotlib.pyplot as plt
import torch
from cap import DEVICE
from torch.nn.functional import avg_pool2d, mse_loss

EXPECT = {"kind": "growth", "culprit_in": ["matplotlib/"]}
FIXED = "--fixed" in sys.argv

plt.switch_backend("agg")
blurred = avg_pool2d(torch.rand(1, 512, 512, device=DEVICE), 3, 1)
estimate = torch.zeros(1, 512, 512, device=DEVICE, requires_grad=True)
optimizer = torch.optim.Adam([estimate], 0.02)

figure, axes = plt.subplots(figsize=(2, 2))
view = axes.imshow(estimate.detach().cpu()[0], vmin=0, vmax=1)
for step in range(160):
    optimizer.zero_grad()
    loss = mse_loss(avg_pool2d(estimate, 3, 1), blurred)
    loss.backward()
    optimizer.step()
    picture = estimate.detach().cpu().numpy()[0]
    if FIXED:
        view.set_data(picture)
    else:
        axes.imshow(picture, vmin=0, vmax=1)  # <- culprit
    axes.set_title(f"step {step}: {loss.item():.4f}")
figure.savefig("deblurred.png")
