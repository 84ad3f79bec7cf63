"""Style transfer with L-BFGS, which keeps two image-sized vectors for each of its last 100 iterations.

https://github.com/ProGamerGov/neural-style-pt/issues/7
"""

import torch
from cap import DEVICE
from torch import nn

EXPECT = {"kind": "clean"}

torch.manual_seed(0)
network = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.Tanh(), nn.Conv2d(8, 8, 3), nn.Tanh())
network.to(DEVICE).requires_grad_(False)


def gram(features):
    rows = features.flatten(2)[0]
    return rows @ rows.T / rows.shape[1]


content, style = torch.rand(2, 1, 3, 192, 192, device=DEVICE)
content_features, style_gram = network(content), gram(network(style * style))
image = torch.randn_like(content).requires_grad_()
optimizer = torch.optim.LBFGS([image], max_iter=1, tolerance_grad=-1, tolerance_change=-1)


def closure():
    optimizer.zero_grad()
    features = network(image)
    loss = (features - content_features).square().sum() + 1e3 * (gram(features) - style_gram).square().sum()
    loss.backward()
    return loss


for iteration in range(180):
    loss = optimizer.step(closure)
    if iteration % 60 == 0:
        print(f"iteration {iteration}: {loss.item():.3f}")
