"""The bytes that a cut is said to free are those that CPython frees when the cut is made."""

import functools
import gc
import itertools
import random
import string
import tracemalloc
import types
import weakref

import pytest
from walker.tangles import Tangle
from walker.views import SIZE, buffer

import letgo
from letgo._graph.index import GraphIndex

SEEDS = range(40)


@pytest.fixture(scope="module", autouse=True)
def measured():
    """The collector is off, and what was there before is set aside, so that a collection between seeds is quick."""
    gc.collect()
    gc.freeze()
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


def built(make):
    """Only these allocations are traced, but their release is seen whenever it comes."""
    gc.collect()
    tracemalloc.start()
    return make()


def freed_by(action):
    """In whole buffers: each is a multiple of SIZE, and all else that a cut frees is far less."""
    before = tracemalloc.get_traced_memory()[0]
    action()
    return round((before - tracemalloc.get_traced_memory()[0]) / SIZE) * SIZE


@pytest.fixture(autouse=True)
def untraced():
    yield
    tracemalloc.stop()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_any_cut_of_any_containers(seed):
    tangle = built(lambda: Tangle(seed))
    links = GraphIndex(letgo.capture().graph)
    chosen = tangle.random.sample(tangle.links, tangle.random.randint(4, 18))
    dead = links.freed_by([edge for edge in links.edges if links.nodes[edge.target].address in chosen])
    said = sum(links.nodes[node].size for node in dead if links.nodes[node].label.role == "buffer")
    assert freed_by(lambda: tangle.cut(chosen)) == said


class Part:
    pass


# None of these can be assigned to, so every cut that letgo offers is an attribute of a Part.
SEALED = [
    lambda child: child,
    lambda child: child,
    lambda child: (child, child),
    lambda child: functools.partial(print, child),
    lambda child: types.MethodType(print, child),
]


def garbage(seed):
    """One cycle, whose attributes all have names of their own. Returns the holder of each name, weakly."""
    chance = random.Random(seed)
    parts = [Part() for _ in range(chance.randint(1, 4))]
    pairs = [(part, parts[at - 1]) for at, part in enumerate(parts)]
    pairs += [(chance.choice(parts), chance.choice(parts)) for _ in range(chance.randint(0, 1))]
    for payload in (buffer(16 << power) for power in range(3)):
        pairs += [(chance.choice(parts), payload) for _ in range(chance.randint(1, 2))]
    for name, (part, child) in zip(string.ascii_lowercase, pairs, strict=False):
        setattr(part, name, chance.choice(SEALED)(child))
    return {name: weakref.ref(part) for name, (part, _) in zip(string.ascii_lowercase, pairs, strict=False)}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cut_that_a_report_marks(seed):
    holders = built(lambda: garbage(seed))
    (finding,) = (finding for finding in letgo.analyze(letgo.capture()).findings if finding.kind == "cycle")
    names = {hop.edge.removeprefix(".") for hop in finding.path if hop.cut}

    def cut():
        list(itertools.starmap(delattr, [(holders[name](), name) for name in names]))

    assert freed_by(cut) == finding.bytes_freed_by_cut == finding.bytes_held == 112 * SIZE
