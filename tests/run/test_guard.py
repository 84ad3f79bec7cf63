"""The guard, in this process. Arrays are never written to, so they cost address space alone."""

import gc
import sys
import time
import weakref
from typing import ClassVar

import numpy as np
import pytest
from jobs import wait_for
from support import MIB

import letgo

BLOCK = 8 * MIB


class Node:
    alive: ClassVar = weakref.WeakSet()

    def __init__(self):
        self.data, self.me = np.empty(BLOCK, np.uint8), self
        self.alive.add(self)


@pytest.fixture(autouse=True)
def collections():
    """The collector is off. Gives the generation of each collection."""
    seen = []

    def note(phase, info):
        seen.extend([info["generation"]] * (phase == "start"))

    gc.collect(1 if not Node.alive else 2)
    gc.disable()
    gc.callbacks.append(note)
    yield seen
    gc.callbacks.remove(note)
    gc.enable()


def test_garbage_stays_within_the_budget_and_young_collections_do(collections):
    most = 0
    with letgo.guard(budget="80MiB") as guard:
        for _ in range(400):
            node = Node()  # noqa: F841 (still in use at the step, so it survives that collection)
            most = max(most, len(Node.alive))
            letgo.step()
    assert 5 * BLOCK < most * BLOCK <= 80 * MIB
    assert guard.freed == pytest.approx((400 - len(Node.alive)) * BLOCK, rel=0.01)
    assert guard.collections == len(collections) < 80 and not gc.isenabled()
    assert 2 not in collections or sys.version_info >= (3, 14)


def test_old_garbage_takes_a_full_collection(collections):
    with letgo.guard(budget=4 * BLOCK):
        nodes = [Node() for _ in range(3)]
        gc.collect(1)
        nodes += [Node() for _ in range(2)]
        del nodes, collections[:]
        letgo.step()
    assert collections[0] < 2 and collections[-1] == 2 and not Node.alive


def test_nothing_is_collected_until_memory_calls_for_it(collections):
    with letgo.guard(budget="1GiB"):
        for _ in range(50):
            Node()
            letgo.step()
    assert collections == []


def test_memory_that_is_in_use_does_not_cost_a_full_collection_again_and_again(collections):
    kept = []
    with letgo.guard(budget=2 * BLOCK):
        for _ in range(200):
            kept.append(np.empty(BLOCK, np.uint8))
            letgo.step()
    assert 1 <= collections.count(2) <= 5


def test_activations_seen_between_steps_cost_no_full_collection(collections):
    with letgo.guard(budget=2 * BLOCK):
        for _ in range(3):
            activations = np.empty(8 * BLOCK, np.uint8)
            time.sleep(0.1)
            del activations
            letgo.step()
    assert 2 not in collections


def test_the_programs_frozen_objects_stay_frozen():
    frozen = Node()
    gc.freeze()
    try:
        with letgo.guard(budget=2 * BLOCK) as guard:
            reference = weakref.ref(frozen)
            del frozen
            kept = [Node() for _ in range(4)]
            letgo.step()
            del kept
            for _ in range(10):
                Node()
                letgo.step()
        assert guard.freed and reference() is not None
        assert not any(found is reference() for found in gc.get_objects())
    finally:
        gc.unfreeze()


def test_with_every_it_collects_at_those_steps_alone(collections):
    steps = []
    with letgo.guard(budget=BLOCK, every=10):
        for step in range(1, 36):
            Node()
            time.sleep(0.03 * (step == 15))
            before = len(collections)
            letgo.step()
            steps += [step] * (len(collections) > before)
            assert step % 10 == 0 or len(Node.alive) == step % 10
    assert steps == [10, 20, 30]


def test_it_guards_a_loop_without_steps_and_says_what_it_freed(capfd):
    with letgo.guard(budget=2 * BLOCK) as guard:
        for _ in range(4):
            Node()
        wait_for(lambda: guard.freed)
    assert "letgo: the guard freed" in capfd.readouterr().err
    Node(), Node(), Node(), Node()
    letgo.step()
    assert len(Node.alive) >= 4


@pytest.mark.parametrize("options", [{"budget": 0}, {"budget": "much"}, {"budget": None}, {"every": 0}, {"every": 1.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=r"budget|size|every"):
        letgo.guard(**options)
