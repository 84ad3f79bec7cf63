"""Generates answers, and scores each with one more forward pass."""

import torch
from sizes import DEVICE, TOKENS, batch, llama

model = llama().eval()
scores = []
for _ in range(3):
    prompts = torch.randint(4, model.config.vocab_size, (batch(8), TOKENS // 2), device=DEVICE)
    answers = model.generate(prompts, min_new_tokens=16, max_new_tokens=16, do_sample=False)
    logits = model(answers).logits
    logprobs = logits.log_softmax(-1)
    scores.append(logprobs[:, :-1].gather(-1, answers[:, 1:, None]).mean().item())
