"""Feature extraction keeps each image's class token. Each slice holds all tokens of its batch, until a request fails.

https://github.com/ViCCo-Group/thingsvision/pull/150
"""

import sys

import torch
from cap import DEVICE, leave
from transformers import ViTConfig, ViTModel

EXPECT = {"kind": "oom", "cause": "leak", "status": 1}
FIXED = "--fixed" in sys.argv

config = ViTConfig(
    image_size=64, patch_size=8, hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=1
)
encoder = ViTModel(config, add_pooling_layer=False).to(DEVICE).eval()


@torch.inference_mode()
def extract(batches):
    features = []
    for _ in range(batches):
        images = torch.rand(32, 3, 64, 64, device=DEVICE)
        token = encoder(images).last_hidden_state[:, 0]  # <- culprit
        features.append(token.clone() if FIXED else token)  # <- culprit
    return torch.cat(features)


queries = extract(2)
leave(200)
gallery = extract(500)
print((queries @ gallery.T).argmax(1)[:5].tolist())
