"""The advice and the line where the holder is a library's own table, or is out of sight."""

import ctypes
import itertools

import pytest
import torch
from support import MIB, culprit_source, errors_of

import letgo

pytestmark = pytest.mark.usefixtures("small_heap")


def only_error(function):
    (finding,) = errors_of(letgo.check(function, calls=19))
    return finding


def test_the_state_of_a_replaced_parameter_is_to_be_deleted():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1, momentum=0.9)

    def step():
        points = optimizer.param_groups[0]["params"][0] = torch.ones(MIB // 4, requires_grad=True)
        points.sum().backward()
        optimizer.step()

    assert "del optimizer.state[old]" in only_error(step).fix


def test_a_list_that_only_native_code_holds_is_not_given_a_name():
    hidden = []
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(hidden))
    address = id(hidden)
    del hidden

    def step():
        ctypes.cast(address, ctypes.py_object).value.append(torch.empty(MIB, dtype=torch.uint8))

    try:
        assert only_error(step).fix.startswith("Native code keeps what this line gives it.")
    finally:
        ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(address))


def test_a_kernel_given_to_the_dispatcher_is_blamed_on_the_line_that_gives_it():
    library, numbers = torch.library.Library("letgo_tests", "FRAGMENT"), itertools.count()

    def step():
        name, table = f"look_up_{next(numbers)}", torch.empty(MIB, dtype=torch.uint8)
        library.define(f"{name}(Tensor index) -> Tensor")
        library.impl(name, lambda index: table[index], "CPU")

    assert culprit_source(only_error(step)).startswith("library.impl(")
