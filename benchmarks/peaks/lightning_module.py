"""A Lightning module that keeps its validation outputs until the epoch ends."""

import lightning
import torch
from sizes import TOKENS, batch, gpt2


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.outputs = gpt2().train(), []

    def training_step(self, tokens):
        return self.model(tokens, labels=tokens).loss

    def validation_step(self, tokens):
        outputs = self.model(tokens, labels=tokens)
        self.outputs.append({"loss": outputs.loss, "logits": outputs.logits})

    def on_validation_epoch_end(self):
        self.log("loss", torch.stack([output["loss"] for output in self.outputs]).mean())
        self.outputs.clear()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-5)


def loader(batches):
    return torch.utils.data.DataLoader(torch.randint(4096, (batches * batch(4), TOKENS)), batch_size=batch(4))


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
lightning.Trainer(max_epochs=2, devices=1, **quiet).fit(Module(), loader(2), loader(12))
