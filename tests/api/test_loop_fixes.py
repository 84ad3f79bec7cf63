"""The advice for a loop through an attribute: a proxy only helps where the attribute points back at an owner."""

import collections

import numpy as np
import pytest
from support import MIB, errors_of

import letgo

pytestmark = pytest.mark.usefixtures("small_heap")


class Part:
    def __init__(self, owner):
        self.owner = owner


class Operator:
    def __init__(self, wrap):
        self.weights = np.ones(MIB, dtype=np.uint8)
        self.kept = wrap(self)

    def batches(self):
        yield self.weights


def steps(operator):
    yield operator


def started(operator):
    generator = steps(operator)
    next(generator)
    return generator


def fix_for(wrap):
    (finding,) = errors_of(letgo.check(lambda: Operator(wrap) and None, calls=4))
    return finding.fix


@pytest.mark.parametrize(
    "wrap",
    [
        lambda one: {"root": one},
        lambda one: [one],
        lambda one: (1, one),
        lambda one: {one},
        lambda one: collections.OrderedDict(root=[one]),
        lambda one: collections.deque([one]),
    ],
    ids=["dict", "list", "tuple", "set", "ordered dict", "deque"],
)
@pytest.mark.slow
def test_a_container_is_not_to_be_made_a_proxy(wrap):
    assert fix_for(wrap).startswith("An entry of `kept` leads back to its owner")


@pytest.mark.parametrize("wrap", [Operator.batches, lambda one: map(id, [one])], ids=["generator", "iterator"])
def test_what_only_the_attribute_keeps_alive_is_not_to_be_made_a_proxy(wrap):
    assert fix_for(wrap).startswith("Set `kept` to None when done")


@pytest.mark.parametrize(("wrap", "name"), [(Part, "owner"), (lambda one: one, "kept")], ids=["owner", "itself"])
@pytest.mark.slow
def test_a_reference_back_to_the_owner_is(wrap, name):
    assert fix_for(wrap).startswith(f"Make `{name}` a `weakref.proxy(...)`")


def test_a_suspended_generator_never_reaches_a_finally_block():
    assert fix_for(started).startswith("Close the generator")
