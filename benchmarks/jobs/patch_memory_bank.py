"""An anomaly detector under Lightning gathers patch features for one epoch, then keeps a tenth as its memory bank."""

import lightning
import torch
from cap import DEVICE
from torch import nn
from torch.utils.data import DataLoader

EXPECT = {"kind": "clean"}


class Detector(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 128, 3, 2, 1))
        self.backbone.requires_grad_(False)
        self.automatic_optimization = False
        self.gathered = []
        self.bank = None

    def patches(self, images):
        return self.backbone(images).permute(0, 2, 3, 1).reshape(-1, 128)

    def training_step(self, images, batch_idx):
        self.gathered.append(self.patches(images))

    def on_train_epoch_end(self):
        features = torch.cat(self.gathered)
        self.gathered.clear()
        self.bank = features[torch.randperm(len(features))[: len(features) // 10]]

    def configure_optimizers(self):
        return None


detector = Detector()
trainer = lightning.Trainer(
    accelerator=DEVICE, devices=1, max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(detector, DataLoader(torch.rand(1600, 3, 64, 64), batch_size=8))
detector.to(DEVICE)
for image in torch.rand(8, 1, 3, 64, 64, device=DEVICE):
    print(f"{torch.cdist(detector.patches(image), detector.bank).min(1).values.max():.3f}")
