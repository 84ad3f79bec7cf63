"""The key-value cache grows with each generated token, and goes when the answer is done. Each answer is longer.

https://github.com/huggingface/transformers/issues/29010
"""

import torch
from cap import DEVICE
from transformers import LlamaConfig, LlamaForCausalLM

EXPECT = {"kind": "clean"}

config = LlamaConfig(
    vocab_size=256, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4, head_dim=128
)
model = LlamaForCausalLM(config).to(DEVICE).eval()
for length in 60, 120, 240:
    prompts = torch.randint(3, 256, (16, 16), device=DEVICE)
    answers = model.generate(
        prompts, attention_mask=torch.ones_like(prompts), min_new_tokens=length, max_new_tokens=length, pad_token_id=0
    )
    print(answers.shape)
