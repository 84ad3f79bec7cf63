"""A JIT copies a function's globals, so a tensor outlives its `del`, as in TileLang 0.1.6.post2.

letgo check examples/globals_copy.py:leaky
"""

import torch

KERNELS = []


def jit(function):
    namespace = dict(function.__globals__)
    KERNELS.append((function, namespace))


def mended_jit(function):
    namespace = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    KERNELS.append((function, namespace))


def compile_beside_a_batch(compiler):
    global batch
    batch = torch.ones(1 << 20)
    compiler(lambda: torch.zeros(1))
    del batch


def leaky():
    compile_beside_a_batch(jit)


def fixed():
    compile_beside_a_batch(mended_jit)
