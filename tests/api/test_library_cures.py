"""Where a library keeps things by design, the advice is its own way to let go."""

import pytest
import torch
from support import errors_of

import letgo

pytestmark = pytest.mark.slow


def advice(function):
    return errors_of(letgo.check(function, calls=19))[0].fix


def test_accelerate():
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    assert "free_memory()" in advice(lambda: accelerator.prepare(torch.nn.Linear(256, 256)))


def test_the_logits_that_trainer_gathers():
    logits = pytest.importorskip("transformers.trainer_pt_utils").EvalLoopContainer()
    assert "preprocess_logits_for_metrics" in advice(lambda: logits.add(torch.ones(8, 4096)))


def test_lightning_predictions():
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def predict_step(self, batch):
            if int(batch) % 4 == 0:
                captures.append(letgo.capture())
            return torch.ones(1 << 18)

    captures = []
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    trainer.predict(Model(), torch.utils.data.DataLoader(range(17)))
    assert "return_predictions=False" in letgo.analyze(*captures).findings[0].fix


def test_torchmetrics():
    metric = pytest.importorskip("torchmetrics").CatMetric()
    assert "reset()" in advice(lambda: metric.update(torch.ones(1 << 16)))


def test_pyplot():
    pytest.importorskip("matplotlib").use("Agg")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    axes = pyplot.gca()
    assert "set_data" in advice(lambda: axes.imshow(torch.ones(256, 256)))
    assert "plt.close" in advice(lambda: pyplot.figure().figimage(torch.ones(256, 256)))
    pyplot.close("all")


def test_a_static_self_under_jax_jit():
    jax = pytest.importorskip("jax")

    class Data:
        def __init__(self):
            self.values = jax.numpy.ones(1 << 18)

        def total(self):
            return self.values.sum()

    total = jax.jit(Data.total, static_argnums=0)
    assert any("static argument" in found.fix for found in errors_of(letgo.check(lambda: total(Data()), calls=19)))
