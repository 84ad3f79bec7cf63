"""The C loops over a graph, against plain Python on random graphs."""

import heapq
import itertools
import random
import sys
from collections import Counter

import pytest

from letgo._model import _graph
from letgo._model.graph import REGISTRY, Edge, Label, Node

COSTS, BOUNDED = {"plumbing": 0, "key": 3}, 1000
PRICES = COSTS, BOUNDED, REGISTRY
LABELS = [Label("object", f"Kind{number}") for number in range(200)]
seeds = pytest.mark.parametrize("seed", range(8))


def random_graph(seed):
    chance = random.Random(seed)
    count = chance.choice([1, 10, 400])
    ends = [(chance.randrange(count), chance.randrange(count)) for _ in range(count * 3 // 2)]
    edges = tuple(Edge(*pair, chance.choice(["plumbing", "key", "item"])) for pair in ends)
    held = Counter(edge.target for edge in edges)
    nodes = tuple(
        Node(
            chance.choice(LABELS[: chance.choice([2, 200])]),
            address=at,
            refcount=held[at] + (chance.random() < 0.1),
            flags=chance.choice([0, 0, REGISTRY, 1000 + REGISTRY]),
            size=chance.choice([0, 7, (1 << 63) - 1]),
            bound=chance.choice([0, 0, 0, 5]),
        )
        for at in range(count)
    )
    return chance, nodes, edges, _graph.adjacency(nodes, edges, False)


def some(chance, items):
    return chance.sample(items, len(items) // 10 + 1)


def cheapest_tree(nodes, edges, roots, barred, without):
    turns, parent = itertools.count(), {}
    queue = sorted((cost, next(turns), root, None) for root, cost in roots.items())
    while queue:
        cost, _, at, came_by = heapq.heappop(queue)
        if at not in parent and at not in barred:
            parent[at] = came_by
            toll = BOUNDED if nodes[at].bound else -bool(nodes[at].flags & REGISTRY)
            for edge in edges:
                if edge.source == at and edge not in without and edge.target not in roots:
                    heapq.heappush(
                        queue, (cost + max(0, toll + COSTS.get(edge.via, 1)), next(turns), edge.target, edge)
                    )
    return parent


def test_rows_equal_those_made_one_by_one():
    made = _graph.rows(Edge, [1, 2], [3, 4], "item", ["a", "b"], False)
    assert made == (Edge(1, 3, "item", "a"), Edge(2, 4, "item", "b"))
    assert made[1].name == "b"
    assert made[1] in {Edge(2, 4, "item", "b")}


@seeds
def test_each_node_has_its_edges_in_order(seed):
    _, nodes, edges, outgoing = random_graph(seed)
    for end, found in enumerate((outgoing, _graph.adjacency(nodes, edges, True))):
        assert found == tuple(tuple(edge for edge in edges if edge[end] == at) for at in range(len(nodes)))


@seeds
def test_like_nodes_are_grouped_and_their_sizes_added(seed):
    chance, nodes, _, _ = random_graph(seed)
    chosen, groups = chance.sample(range(len(nodes)), len(nodes)), {}
    for at in chosen:
        groups.setdefault((nodes[at].label, nodes[at].flags), []).append(at)
    expected = [[nodes[group[0]], group, sum(nodes[at].size for at in group)] for group in groups.values()]
    assert _graph.alike(nodes, iter(chosen)) == expected


@seeds
def test_paths_are_the_cheapest_and_lead_up_to_their_heads(seed):
    chance, nodes, edges, outgoing = random_graph(seed)
    numbers, parent = range(len(nodes)), {}
    roots = {at: chance.choice([0, 4, 50]) for at in some(chance, numbers)}
    barred, without = set(some(chance, numbers)[1:]), frozenset(some(chance, edges))
    _graph.spread(nodes, outgoing, roots, parent, barred, without, PRICES)
    assert list(parent.items()) == list(cheapest_tree(nodes, edges, roots, barred, without).items())

    heads, expected = set(some(chance, numbers)), {}
    for at in filter(parent.__contains__, numbers):
        head = at
        while head not in heads and parent[head]:
            head = parent[head].source
        expected.setdefault(head, []).append(at)
    assert _graph.beneath(nodes, parent, heads, list(numbers)) == expected


@seeds
def test_a_cut_frees_what_has_no_reference_left(seed):
    chance, nodes, edges, outgoing = random_graph(seed)
    cut, dead = tuple(some(chance, edges)), set()
    for _ in nodes:
        gone = Counter(edge.target for edge in edges if edge.source in dead or any(edge is one for one in cut))
        if dead == (dead := {at for at, count in gone.items() if count == nodes[at].refcount}):
            break
    assert sorted(_graph.freed_by(nodes, outgoing, cut)) == sorted(dead)


NODES = (Node(LABELS[0], 0, 1),)
OUTSIDE = (Edge(1, 1, "item"),)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: _graph.rows(Edge, [1], [1, 2]), ValueError),
        (lambda: _graph.rows(list, [1]), TypeError),
        (lambda: _graph.adjacency(NODES, OUTSIDE, True), IndexError),
        (lambda: _graph.adjacency(NODES, (Edge(-1, 0, "item"),), False), IndexError),
        (lambda: _graph.adjacency(NODES, ("edge",), False), TypeError),
        (lambda: _graph.alike(NODES, [0, 1]), IndexError),
        (lambda: _graph.alike(((),), [0]), TypeError),
        (lambda: _graph.spread(NODES, (OUTSIDE,), {0: 0}, {}, set(), frozenset(), PRICES), IndexError),
        (lambda: _graph.spread(NODES, ((),), {0: 1 << 20}, {}, set(), frozenset(), PRICES), ValueError),
        (lambda: _graph.beneath(NODES, {0: OUTSIDE[0]}, set(), [0]), IndexError),
        (lambda: _graph.freed_by(NODES, ((),), OUTSIDE), IndexError),
    ],
)
def test_a_damaged_graph_is_refused(call, error):
    with pytest.raises(error):
        call()


def test_the_loops_keep_nothing():
    _, nodes, edges, outgoing = random_graph(5)
    numbers = list(range(len(nodes)))

    def use():
        parent = {}
        _graph.rows(Edge, numbers, numbers, "item")
        _graph.alike(nodes, numbers)
        _graph.spread(nodes, _graph.adjacency(nodes, edges, False), {0: 0}, parent, set(), frozenset(), PRICES)
        _graph.beneath(nodes, parent, set(), numbers)
        _graph.freed_by(nodes, outgoing, edges)
        return sys.getallocatedblocks(), sum(map(sys.getrefcount, (*nodes, *edges, Edge)))

    counts = [use() for _ in range(200)]
    assert len(nodes) > 256  # or its numbers would be shared
    assert counts[-1][0] - counts[100][0] < 400  # the list of counts takes three blocks a round
    assert counts[-1][1] == counts[100][1]
