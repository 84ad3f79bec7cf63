"""A custom autograd function stores its output on ctx, and the output's grad_fn is that ctx.
fixed() uses save_for_backward."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "ctx attribute, grad_fn",
}


class ExpandExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, row):
        output = row.exp().repeat(1024, 1)
        ctx.output = output  # <- culprit
        return output

    @staticmethod
    def backward(ctx, grad):
        return (grad * ctx.output).sum(0)


class SavedExpandExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, row):
        output = row.exp().repeat(1024, 1)
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx, grad):
        return (grad * ctx.saved_tensors[0]).sum(0)


def leaky():
    row = torch.zeros(1024, device=DEVICE, requires_grad=True)
    ExpandExp.apply(row).sum().backward()


def fixed():
    row = torch.zeros(1024, device=DEVICE, requires_grad=True)
    SavedExpandExp.apply(row).sum().backward()
