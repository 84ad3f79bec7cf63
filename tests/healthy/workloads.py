"""Real training and serving code that does not leak. Each function builds a step and returns it.

The activations of the checkpointed and compiled steps are 1 MiB or more: a one-off cycle with less is no error.
"""

import itertools

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


def _distilgpt2():
    """The published weights where they can be had, and the same architecture otherwise."""
    from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

    try:
        return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError:
        return GPT2LMHeadModel(GPT2Config(n_layer=6))


def _network():
    return nn.Sequential(nn.Linear(512, 512), nn.GELU(), nn.LayerNorm(512), nn.Dropout(), nn.Linear(512, 512))


def _dataset():
    return TensorDataset(torch.randn(256, 512), torch.randn(256, 512))


def transformers_training():
    model = _distilgpt2().train()
    model.transformer.wte.requires_grad_(False)  # half the weights, and most of the time
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-5, fused=True)

    def step():
        tokens = torch.randint(50_000, (1, 8))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def transformers_generate():
    model = _distilgpt2().eval()
    return lambda: model.generate(torch.randint(50_000, (1, 4)), max_new_tokens=3, do_sample=True, pad_token_id=0)


def lightning_loop():
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = _network()

        def training_step(self, batch):
            loss = nn.functional.mse_loss(self.network(batch[0]), batch[1])
            self.log("loss", loss, on_epoch=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    model, loader = Regression(), DataLoader(_dataset(), batch_size=128)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=0, accelerator="cpu", enable_model_summary=False, **quiet)

    def epoch():
        trainer.fit_loop.max_epochs += 1
        trainer.fit(model, loader)

    return epoch


def loader_epochs():
    loader = DataLoader(_dataset(), batch_size=128, num_workers=2)
    return lambda: sum(float(inputs.sum()) for inputs, _ in loader)


def loader_batches():
    loader = DataLoader(_dataset(), batch_size=32, num_workers=2, persistent_workers=True, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return lambda: next(batches)[0].sum()


def _checkpointed(reentrant):
    network = _network()
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9)

    def step():
        hidden = torch.randn(512, 512, requires_grad=True)
        for layer in network:
            hidden = checkpoint(layer, hidden, use_reentrant=reentrant)
        hidden.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def checkpointing():
    return _checkpointed(reentrant=False)


def reentrant_checkpointing():
    return _checkpointed(reentrant=True)


def compiled():
    network = _network()
    forward, optimizer = torch.compile(network, backend="aot_eager"), torch.optim.Adam(network.parameters())
    sizes = itertools.cycle([512, 640, 768])

    def step():
        forward(torch.randn(next(sizes), 512)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
