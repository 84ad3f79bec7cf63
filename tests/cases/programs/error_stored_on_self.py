"""A job stores its own exception, whose traceback holds the job. fixed() stores the message."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "cycle",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": True,
    "through": "error stored on self",
}


class Job:
    def __init__(self):
        self.batch = torch.ones(1024, 1024, device=DEVICE)

    def run(self, keep):
        try:
            raise ValueError("diverged")
        except ValueError as error:
            self.error = keep(error)  # <- culprit


def leaky():
    Job().run(lambda error: error)


def fixed():
    Job().run(str)
