"""Fine-tuning unfreezes one more layer at each epoch. Adam makes its state for a layer when it first has gradients.

https://github.com/pytorch/pytorch/issues/9439
"""

import torch
from cap import DEVICE
from transformers import BertConfig, BertForSequenceClassification

EXPECT = {"kind": "clean"}

config = BertConfig(vocab_size=500, hidden_size=256, intermediate_size=1024, num_hidden_layers=8, num_attention_heads=4)
model = BertForSequenceClassification(config).to(DEVICE).train()
model.bert.requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), 2e-5)
frozen = list(model.bert.encoder.layer)

for epoch in range(10):
    for _ in range(8):
        tokens = torch.randint(500, (2, 12), device=DEVICE)
        loss = model(tokens, labels=tokens[:, 0] % 2).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"epoch {epoch}: loss {loss.item():.3f}, {len(frozen)} layers frozen")
    if frozen:
        frozen.pop().requires_grad_(True)
