"""A sweep trains a wider model in each trial with Trainer, and releases it before the next.

https://github.com/huggingface/transformers/pull/35440
"""

import gc

import torch
from cap import DEVICE
from transformers import DistilBertConfig, DistilBertForSequenceClassification, Trainer, TrainingArguments

EXPECT = {"kind": "clean"}

examples = [{"input_ids": tokens, "labels": int(tokens[0]) % 2} for tokens in torch.randint(8000, (80, 16))]


def run_trial(width):
    config = DistilBertConfig(vocab_size=8000, dim=width, hidden_dim=2 * width, n_layers=2, n_heads=4)
    arguments = TrainingArguments(
        "sweep",
        num_train_epochs=1,
        per_device_train_batch_size=4,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        use_cpu=DEVICE == "cpu",
    )
    model = DistilBertForSequenceClassification(config)
    trainer = Trainer(model, arguments, train_dataset=examples[:64], eval_dataset=examples[64:])
    trainer.train()
    return trainer.evaluate()["eval_loss"]


losses = {}
for width in 128, 192, 256, 320, 384:
    losses[width] = run_trial(width)
    gc.collect()
    torch.cuda.empty_cache()
print("best width:", min(losses, key=losses.get))
