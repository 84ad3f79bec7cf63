"""A Llama with PEFT's LoRA, under autocast."""

import torch
from peft import LoraConfig, get_peft_model
from sizes import DEVICE, ON_GPU, TOKENS, batch, llama

model = get_peft_model(llama(), LoraConfig(r=16, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"))
optimizer = torch.optim.AdamW((weight for weight in model.parameters() if weight.requires_grad), lr=1e-4)
for _ in range(4):
    tokens = torch.randint(model.config.vocab_size, (batch(8), TOKENS), device=DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
        outputs = model(input_ids=tokens, labels=tokens)
    loss = outputs.loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
