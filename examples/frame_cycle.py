"""A decorator binds its own frame to a local, and so pins the locals of all its callers, as CuTe DSL 4.6.0 did.

letgo check examples/frame_cycle.py:leaky
"""

import inspect

import torch


def kernel(function):
    current_frame = inspect.currentframe()
    function.defined_at = current_frame.f_back.f_lineno
    return function


def mended_kernel(function):
    function.defined_at = inspect.currentframe().f_back.f_lineno
    return function


def forward(decorate):
    activations = torch.ones(1 << 20)
    decorate(lambda: None)
    activations.relu_()


def leaky():
    forward(kernel)


def fixed():
    forward(mended_kernel)
