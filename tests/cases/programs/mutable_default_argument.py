"""A default list is shared by all calls, so the features appended to it pile up.
fixed() makes a new list for each call."""

import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "function __defaults__ list",
}


def extract_features(image, features=[]):  # <- culprit
    features.append(image.relu())  # <- culprit
    return features


def extract_features_fresh(image, features=None):
    features = [] if features is None else features
    features.append(image.relu())
    return features


def leaky():
    extract_features(torch.ones(1024, 1024, device=DEVICE))[-1].mean()


def fixed():
    extract_features_fresh(torch.ones(1024, 1024, device=DEVICE))[-1].mean()
