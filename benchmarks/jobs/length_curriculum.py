"""A Llama trains on sequences that lengthen at each step. Its last outputs grow with them, but are replaced."""

import torch
from accelerate import Accelerator
from cap import DEVICE
from transformers import LlamaConfig, LlamaForCausalLM

EXPECT = {"kind": "clean"}

accelerator = Accelerator(cpu=DEVICE == "cpu", gradient_accumulation_steps=2)
config = LlamaConfig(vocab_size=4000, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
model = LlamaForCausalLM(config)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 1e-3))
losses = []
for step in range(110):
    tokens = torch.randint(4000, (2, 16 + 3 * step), device=accelerator.device)
    with accelerator.accumulate(model):
        outputs = model(input_ids=tokens, labels=tokens)
        accelerator.backward(outputs.loss)
        optimizer.step()
        optimizer.zero_grad()
    losses.append(outputs.loss.item())
print(f"{losses[-1]:.3f}")
