"""A data set keeps each image once it is decoded. Memory rises through the first epoch, and later ones read it.

https://github.com/dvornikita/fewshot_ensemble/issues/4
"""

import io

import numpy as np
import torch
from cap import DEVICE
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

EXPECT = {"kind": "clean"}


def jpeg(shade):
    file = io.BytesIO()
    Image.new("RGB", (128, 128), (shade, 255 - shade, 90)).save(file, "JPEG")
    return file.getvalue()


class Images(Dataset):
    def __init__(self, files):
        self.files = files
        self.decoded = {}

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        if index not in self.decoded:
            pixels = np.array(Image.open(io.BytesIO(self.files[index])))
            self.decoded[index] = torch.from_numpy(pixels).permute(2, 0, 1) / 255
        return self.decoded[index], index % 5


loader = DataLoader(Images([jpeg(number % 256) for number in range(1200)]), batch_size=8, shuffle=True)
model = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(2048, 5)).to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
for epoch in range(3):
    total = 0.0
    for images, labels in loader:
        loss = nn.functional.cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: {total / len(loader):.3f}")
