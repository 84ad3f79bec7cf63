"""A callback writes each tile's prediction to disk. Lightning also keeps them all, for a result that is not used.

https://github.com/NKI-AI/ahcore/pull/37
"""

import sys

import lightning
import numpy as np
import torch
from cap import DEVICE
from lightning.pytorch.callbacks import BasePredictionWriter
from torch import nn
from torch.utils.data import DataLoader, Dataset

EXPECT = {"kind": "growth", "culprit_in": ["lightning/pytorch/loops/"]}
FIXED = "--fixed" in sys.argv


class Tiles(Dataset):
    def __len__(self):
        return 1200

    def __getitem__(self, index):
        return torch.rand(3, 128, 128)


class TissueModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 6, 1))

    def predict_step(self, batch, batch_idx):
        return self.net(batch).softmax(1)


class MaskWriter(BasePredictionWriter):
    def write_on_batch_end(self, trainer, module, prediction, indices, batch, batch_idx, dataloader_idx):
        np.save(f"mask_{batch_idx}.npy", prediction.max(1).indices.byte().cpu().numpy())


trainer = lightning.Trainer(
    accelerator=DEVICE, devices=1, callbacks=[MaskWriter("batch")], logger=False, enable_progress_bar=False
)
trainer.predict(TissueModel(), DataLoader(Tiles(), batch_size=4), return_predictions=not FIXED)  # <- culprit
