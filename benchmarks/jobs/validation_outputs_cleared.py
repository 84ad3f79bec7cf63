"""A Lightning module gathers its validation outputs, scores them together at the epoch's end, and clears the list.

https://github.com/ray-project/ray/pull/38039
"""

import lightning
import torch
from cap import DEVICE
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.functional.image import peak_signal_noise_ratio

EXPECT = {"kind": "clean"}


class Upscaler(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 48, 1), nn.PixelShuffle(4))
        self.validation_outputs = []

    def upscale(self, batch):
        return self.net(batch[0]), nn.functional.interpolate(batch[0], scale_factor=4)

    def training_step(self, batch, batch_idx):
        return nn.functional.l1_loss(*self.upscale(batch))

    def validation_step(self, batch, batch_idx):
        self.validation_outputs.append(self.upscale(batch))

    def on_validation_epoch_end(self):
        guesses, targets = map(torch.cat, zip(*self.validation_outputs, strict=True))
        self.log("val_psnr", peak_signal_noise_ratio(guesses, targets, data_range=1.0))
        self.validation_outputs.clear()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-3)


def loader(count):
    return DataLoader(TensorDataset(torch.rand(count, 3, 32, 32)), batch_size=4)


trainer = lightning.Trainer(
    accelerator=DEVICE, devices=1, max_epochs=5, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(Upscaler(), loader(160), loader(320))
