"""A segmenter logs each batch's average precision. The metric also stores every batch, and nothing resets it.

https://github.com/Lightning-AI/torchmetrics/issues/3294
"""

import sys

import lightning
import torch
from cap import DEVICE
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryAveragePrecision

EXPECT = {"kind": "growth", "bytes_per_call": 393216, "culprit_in": ["torchmetrics/"]}
FIXED = "--fixed" in sys.argv


class Segmenter(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 1))
        self.train_ap = BinaryAveragePrecision(thresholds=10 if FIXED else None)

    def training_step(self, batch, batch_idx):
        images, masks = batch
        logits = self.net(images)
        self.log("train_ap", self.train_ap(logits.detach().sigmoid(), masks))  # <- culprit
        return nn.functional.binary_cross_entropy_with_logits(logits, masks.float())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-3)


images = torch.randn(320, 1, 64, 64)
loader = DataLoader(TensorDataset(images, (images > 0.5).long()), batch_size=8, shuffle=True)
trainer = lightning.Trainer(
    accelerator=DEVICE, devices=1, max_epochs=8, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(Segmenter(), loader)
