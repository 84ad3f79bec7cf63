"""The device and the sizes for these programs. Weights are random. Without a GPU they are small, to try things out."""

import os

import torch

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
TOKENS = 512 if ON_GPU else 64


if ON_GPU and "ROOM" in os.environ:  # in bytes: stands for a smaller device
    torch.cuda.set_per_process_memory_fraction(int(os.environ["ROOM"]) / torch.cuda.mem_get_info()[1])


def batch(default):
    """letgo gives the batch that the model sees, which for guided diffusion is twice the program's."""
    return round(default * float(os.environ.get("SCALE", 1)))


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    small = {} if ON_GPU else {"n_layer": 2, "n_embd": 96, "vocab_size": 4096, "bos_token_id": 0, "eos_token_id": 0}
    return GPT2LMHeadModel(GPT2Config(**small))


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    width, layers, words = (1024, 8, 32_000) if ON_GPU else (64, 2, 4096)
    config = LlamaConfig(
        vocab_size=words, hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers,
        num_attention_heads=8, num_key_value_heads=4, pad_token_id=0,
    )  # fmt: skip
    with torch.device(DEVICE):
        return LlamaForCausalLM(config)


def tokenizer(words):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    inner = Tokenizer(models.WordLevel({f"w{number}": number for number in range(words)}, unk_token="w3"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="w0", bos_token="w1", eos_token="w2")
