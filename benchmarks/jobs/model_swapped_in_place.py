"""A server switches models on request. The old one is held until the new one has loaded, and two do not fit.

https://github.com/utensils/mold/pull/106
"""

import sys

import torch
from cap import DEVICE, leave
from transformers import BertConfig, BertModel

EXPECT = {"kind": "oom", "cause": "held_past_use", "status": 1}
FIXED = "--fixed" in sys.argv
VOCABULARIES = {"tiny": 1000, "english": 250_000, "multilingual": 280_000}


def load(name):
    config = BertConfig(
        vocab_size=VOCABULARIES[name],
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=1,
        num_attention_heads=4,
    )
    with torch.device(DEVICE):
        return BertModel(config).eval()


class Embedder:
    def __init__(self):
        self.name = self.model = None

    def embed(self, name, tokens):
        if name != self.name:
            if FIXED:
                self.model = None
            self.model = load(name)  # <- culprit
            self.name = name
        with torch.no_grad():
            return self.model(tokens.to(DEVICE)).pooler_output[0].tolist()


embedder = Embedder()
embedder.embed("tiny", torch.randint(1000, (1, 8)))
leave(420)
for name in ["english"] * 150 + ["multilingual"] * 150:
    vector = embedder.embed(name, torch.randint(1000, (1, 96)))
print(len(vector))
