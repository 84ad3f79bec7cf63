"""Two leaks. Fingerprints come from the names here, so keep them."""

import numpy as np

HISTORY = []


class Plan:
    def __init__(self):
        self.workspace = np.ones(2 << 20, np.uint8)
        self.run = self.launch

    def launch(self):
        pass


def cycle():
    Plan()


def growth():
    HISTORY.append({"logits": np.ones(1 << 20, np.uint8)})
