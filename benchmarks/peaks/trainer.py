"""transformers' Trainer, with an evaluation that computes a metric."""

import tempfile

import torch
from sizes import ON_GPU, TOKENS, batch, gpt2
from transformers import Trainer, TrainingArguments

model = gpt2()
rows = torch.randint(model.config.vocab_size, (4 * batch(4), TOKENS))
data = [{"input_ids": row, "labels": row} for row in rows]


def accuracy(prediction):
    return {"accuracy": float((prediction.predictions.argmax(-1) == prediction.label_ids).mean())}


with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=batch(4), per_device_eval_batch_size=batch(4), max_steps=4,
        bf16=ON_GPU, save_strategy="no", report_to=[], disable_tqdm=True,
    )  # fmt: skip
    trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data[: 2 * batch(4)], compute_metrics=accuracy)
    trainer.train()
    trainer.evaluate()
