"""GPT-2, in the loop that tutorials teach."""

import torch
from sizes import DEVICE, TOKENS, batch, gpt2

model = gpt2().to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
for _ in range(4):
    tokens = torch.randint(model.config.vocab_size, (batch(4), TOKENS), device=DEVICE)
    outputs = model(tokens, labels=tokens)
    loss = outputs.loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
