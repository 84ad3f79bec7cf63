"""A tensor is passed as a logging argument, and a buffering handler keeps the unformatted record.
fixed() logs a summary of the tensor."""

import logging
import logging.handlers
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "handler buffer, LogRecord.args",
}


def buffered_logger(name):
    logger = logging.getLogger(name)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.addHandler(logging.handlers.BufferingHandler(capacity=100_000))
    return logger


LOGGER = buffered_logger("decoder")
LOGGER_FIXED = buffered_logger("decoder_fixed")


def leaky():
    logits = torch.ones(1024, 1024, device=DEVICE)
    LOGGER.debug("step logits: %s", logits)  # <- culprit


def fixed():
    logits = torch.ones(1024, 1024, device=DEVICE)
    LOGGER_FIXED.debug("step logits: shape %s", tuple(logits.shape))
