"""An error that is caught inside a library holds its own traceback, and so the caller's locals, as in tvm-ffi 0.1.5.

Both locals have to be cleared: either one keeps the frame.

letgo check examples/error_path.py:leaky
"""

import torch


def lookup(table, key):
    try:
        return table[key]
    except KeyError as caught:
        error = caught
        trace = caught.__traceback__
    return f"{error} is missing (line {trace.tb_lineno})"


def mended_lookup(table, key):
    try:
        return table[key]
    except KeyError as caught:
        return f"{caught} is missing (line {caught.__traceback__.tb_lineno})"


def forward(find):
    activations = torch.ones(1 << 20)
    find({}, "tile_size")
    activations.relu_()


def leaky():
    forward(lookup)


def fixed():
    forward(mended_lookup)
