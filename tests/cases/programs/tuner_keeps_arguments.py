"""An autotuner saves the arguments it tuned on and keeps that first set for good.
fixed() drops them once tuning is over."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "retained",
    "bytes_per_call": 0,
    "bytes_held": 4194304,
    "freed_by_gc": False,
    "through": "autotuner attribute holds first arguments",
}


def row_sums(matrix, block):
    return [chunk.sum() for chunk in matrix.split(block)]


class Autotuner:
    def __init__(self, kernel):
        self.kernel = kernel
        self.best_block = None
        self.tuning_args = None

    def tune(self, args):
        self.tuning_args = args  # <- culprit
        self.best_block = min((128, 256, 512), key=self.launch_count)

    def launch_count(self, block):
        return len(self.kernel(*self.tuning_args, block))

    def __call__(self, *args):
        if self.best_block is None:
            self.tune(args)
        return self.kernel(*args, self.best_block)


class ForgetfulAutotuner(Autotuner):
    def tune(self, args):
        super().tune(args)
        self.tuning_args = None


TUNED, TUNED_FIXED = Autotuner(row_sums), ForgetfulAutotuner(row_sums)


def leaky():
    TUNED(torch.ones(1024, 1024, device=DEVICE))


def fixed():
    TUNED_FIXED(torch.ones(1024, 1024, device=DEVICE))
