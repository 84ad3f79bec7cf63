"""A class activation map is built anew for each image. The hooks of the old ones stay, and go on recording.

https://github.com/jacobgil/pytorch-grad-cam/issues/132
"""

import sys

import torch
from cap import DEVICE
from transformers import ResNetConfig, ResNetForImageClassification

EXPECT = {"kind": "growth"}
FIXED = "--fixed" in sys.argv


class ActivationMap:
    def __init__(self, model, layer):
        self.model = model
        self.features = []
        self.handle = layer.register_forward_hook(self.record)  # <- culprit

    def record(self, module, inputs, output):
        self.features.append(output)  # <- culprit

    def __call__(self, image):
        score = self.model(image).logits.max()
        features = self.features[-1]
        (gradient,) = torch.autograd.grad(score, features)
        return (gradient.mean((2, 3), keepdim=True) * features).sum(1).relu().detach()


config = ResNetConfig(embedding_size=16, hidden_sizes=[32, 32], depths=[1, 1], layer_type="basic", num_labels=5)
model = ResNetForImageClassification(config).to(DEVICE).eval()
coverage = []
for _ in range(200):
    image = torch.rand(1, 3, 224, 224, device=DEVICE)
    cam = ActivationMap(model, model.resnet.encoder.stages[0])  # <- culprit
    coverage.append((cam(image) > 0).float().mean().item())
    if FIXED:
        cam.handle.remove()
print(f"mean coverage {sum(coverage) / len(coverage):.2f}")
