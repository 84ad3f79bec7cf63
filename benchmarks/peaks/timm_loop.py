"""timm's ViT-B with a moving average of its weights, trained and then validated."""

import timm.optim
import torch
from sizes import DEVICE, ON_GPU, batch
from timm.utils import ModelEmaV3

small = {} if ON_GPU else {"depth": 2, "embed_dim": 96}
model = timm.create_model("vit_base_patch16_224", **small).to(DEVICE)
average = ModelEmaV3(model)
optimizer = timm.optim.create_optimizer_v2(model, "adamw", lr=1e-4)


def pictures():
    count = batch(32 if ON_GPU else 4)
    return torch.randn(count, 3, 224, 224, device=DEVICE), torch.randint(1000, (count,), device=DEVICE)


for _ in range(4):
    images, labels = pictures()
    loss = torch.nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    average.update(model)

with torch.no_grad():
    images, labels = pictures()
    correct = (average.module(images).argmax(-1) == labels).sum().item()
