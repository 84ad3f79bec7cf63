"""LoRA checkpoints are scored in turn on one base model. Each stays loaded, until a request fails.

https://github.com/huggingface/peft/issues/738
"""

import sys

import torch
from cap import DEVICE, leave
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

EXPECT = {"kind": "oom", "cause": "leak", "status": 1, "culprit_in": ["peft/"]}
FIXED = "--fixed" in sys.argv

config = LlamaConfig(
    vocab_size=512, hidden_size=512, intermediate_size=1024, num_hidden_layers=2, num_attention_heads=8
)
model = get_peft_model(LlamaForCausalLM(config), LoraConfig(r=192, target_modules="all-linear")).to(DEVICE).eval()
model.save_pretrained("adapter", safe_serialization=False)
held_out = torch.randint(512, (2, 64), device=DEVICE)


@torch.no_grad()
def perplexity():
    return model(input_ids=held_out, labels=held_out).loss.exp().item()


scores = {"default": perplexity()}
leave(350)
for step in range(100, 4100, 100):
    name = f"step_{step}"
    model.load_adapter("adapter", adapter_name=name, torch_device=DEVICE)  # <- culprit
    model.set_adapter(name)
    scores[name] = perplexity()
    if FIXED:
        model.set_adapter("default")
        model.delete_adapter(name)
print("best:", min(scores, key=scores.get))
