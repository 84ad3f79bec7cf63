"""A diffusion model draws samples after an epoch. Without no_grad, the sample carries the graph of every step.

https://github.com/TeaPearce/Conditional_Diffusion_MNIST/issues/12
"""

import sys

import torch
from cap import DEVICE, leave
from torch import nn

EXPECT = {"kind": "oom", "cause": "needless_graph|leak", "status": 1}
FIXED = "--fixed" in sys.argv
STEPS = 200


class Diffusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.denoiser = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1), nn.SiLU(), nn.Conv2d(16, 16, 1), nn.SiLU(), nn.Conv2d(16, 1, 3, padding=1)
        )
        self.register_buffer("beta", torch.linspace(1e-4, 0.02, STEPS))
        self.register_buffer("signal", (1 - self.beta).cumprod(0))

    def forward(self, images):
        signal = self.signal[torch.randint(STEPS, (len(images), 1, 1, 1))]
        noise = torch.randn_like(images)
        return nn.functional.mse_loss(self.denoiser(signal.sqrt() * images + (1 - signal).sqrt() * noise), noise)

    def sample(self, count):
        x = torch.randn(count, 1, 32, 32, device=DEVICE)
        for t in reversed(range(STEPS)):
            noise = self.denoiser(x)  # <- culprit
            x = (x - self.beta[t] / (1 - self.signal[t]).sqrt() * noise) / (1 - self.beta[t]).sqrt()  # <- culprit
            x = x + self.beta[t].sqrt() * torch.randn_like(x)  # <- culprit
        return x


model = Diffusion().to(DEVICE)
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
leave(400)
for epoch in range(2):
    model.train()
    for _ in range(40):
        optimizer.zero_grad()
        model(torch.rand(16, 1, 32, 32, device=DEVICE)).backward()
        optimizer.step()
    model.eval()
    with torch.set_grad_enabled(not FIXED):
        torch.save(model.sample(16).detach().cpu(), f"samples_{epoch}.pt")  # <- culprit
