"""TRL's DPOTrainer."""

import random
import tempfile

from datasets import Dataset
from datasets.table import InMemoryTable
from sizes import ON_GPU, TOKENS, batch, llama, tokenizer
from trl import DPOConfig, DPOTrainer


def text():
    return "".join(f" w{random.randrange(4, 4096)}" for _ in range(TOKENS // 2 - 1))


rows = [{"prompt": text(), "chosen": text(), "rejected": text()} for _ in range(3 * batch(4))]
data = Dataset(InMemoryTable.from_pylist(rows), fingerprint="words")  # some releases of pyarrow cannot be hashed
with tempfile.TemporaryDirectory() as folder:
    arguments = DPOConfig(
        folder, per_device_train_batch_size=batch(4), max_steps=3, bf16=ON_GPU, save_strategy="no", report_to=[],
        disable_tqdm=True,
    )  # fmt: skip
    DPOTrainer(llama(), llama(), args=arguments, train_dataset=data, processing_class=tokenizer(4096)).train()
