"""A BERT reranker scores a query's passages after eval() alone. One pass saves every layer's activations, and fails."""

import sys

import torch
from cap import DEVICE, leave
from transformers import BertConfig, BertForSequenceClassification

EXPECT = {"kind": "oom", "cause": "needless_graph", "status": 1}
FIXED = "--fixed" in sys.argv


class Reranker:
    def __init__(self):
        config = BertConfig(
            vocab_size=1000, hidden_size=64, num_hidden_layers=12, num_attention_heads=2, intermediate_size=256
        )
        self.model = BertForSequenceClassification(config).to(DEVICE).eval()

    def rank(self, pairs):
        scores = self.model(input_ids=pairs).logits[:, 1]  # <- culprit
        return scores.argsort(descending=True).tolist()


reranker = Reranker()
torch.set_grad_enabled(not FIXED)
leave(350)
for passages in 8, 16, 96:
    print(reranker.rank(torch.randint(1000, (passages, 128), device=DEVICE))[:3])  # <- culprit
