"""Takes the test runner's references out of a capture, and with them all that only they keep alive."""

import os
import unittest
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import _pytest
import pluggy

from letgo._graph.components import is_loop, strong_components
from letgo._graph.index import GraphIndex
from letgo._graph.reachability import Reachability
from letgo._model.capture import AllocatorTotals, Capture
from letgo._model.graph import NEW, Edge, Graph, Label, Node
from letgo._model.places import OWN_FOLDER, library_of

_FOLDERS = (OWN_FOLDER, *(os.path.dirname(str(module.__file__)) + os.sep for module in (_pytest, pluggy, unittest)))
_PLUGINS = ("pytest_", "xdist", "execnet")
# Other people's slots that the runner fills: the last failure, and a TestCase's cleanups.
_SLOTS = {("global", f"last_{part}") for part in ("exc", "value", "traceback")} | {("attribute", "_cleanups")}
_PLAIN = frozenset({"list", "dict", "set", "deque", "defaultdict", "OrderedDict"})


@dataclass(frozen=True)
class Arguments:
    """The fixtures of a test that is repeated. They stay in the graph, since an object among them may grow."""

    test: Label
    addresses: Mapping[str, int] = field(default_factory=dict)
    parts: frozenset[int] = frozenset()  # of what fixtures keep for themselves, in closures and on the test's instance


def without_runner(
    capture: Capture,
    arguments: Arguments | None = None,
    reach: Reachability | None = None,
    failed: Collection[int] = (),
) -> Capture:
    """`reach` is the capture's own, if the caller has it. The `failed` frames count as the runner's."""
    reach = reach or Reachability(GraphIndex(capture.graph))
    nodes = list(capture.graph.nodes)
    roots = [at for at, edge in reach.parent.items() if edge is None]
    adopted = {*_mocked_functions(reach.links), *failed}
    edges = [edge for edge in capture.graph.edges if not _is_runners(edge, nodes, adopted)]
    if arguments:
        sinks = _sinks(GraphIndex(Graph(tuple(nodes), tuple(edges))), roots, arguments)
        edges = [edge for edge in edges if not (edge.source in sinks and nodes[edge.target].flags & NEW)]
        edges += _argument_edges(nodes, arguments)
        roots.append(len(nodes))
        nodes.append(Node(arguments.test, 0, 0))
    links = GraphIndex(Graph(tuple(nodes), tuple(edges)))
    loops = [at for part in strong_components(links, reach.garbage) if is_loop(links, part) for at in part]
    kept = _reached(links, roots + loops)
    lost = [at for at, node in enumerate(nodes) if node.label.role == "buffer" and at not in kept]
    if capture.reason == "baseline":  # it must still show that these buffers are old
        kept.update(lost)
        lost = []
    counters = tuple(_without(counter, lost, reach) for counter in capture.counters)
    return replace(capture, graph=_subgraph(links, kept, capture.graph.edges), counters=counters)


def _argument_edges(nodes: list[Node], arguments: Arguments) -> Iterable[Edge]:
    names = {address: name for name, address in arguments.addresses.items()}
    for at, node in enumerate(nodes):
        if node.address in names and node.label.role != "buffer":
            yield Edge(len(nodes), at, "local", names[node.address])


def _sinks(links: GraphIndex, roots: list[int], arguments: Arguments) -> set[int]:
    """The bare lists and dicts that only fixtures hold. What a repeated body adds to them goes with those fixtures."""
    own = {*arguments.addresses.values(), *arguments.parts}
    bare = {at for at, node in enumerate(links.nodes) if node.label.type in _PLAIN} - _reached(links, roots)
    queue = [at for at in bare if links.nodes[at].address in own]
    sinks = set(queue)
    for node in queue:
        inner = {edge.target for edge in links.outgoing[node] if edge.target in bare} - sinks
        sinks |= inner
        queue += inner
    return sinks


def _mocked_functions(links: GraphIndex) -> set[int]:
    """With `autospec`, mock compiles a function from a string, so no file says whose it is."""
    marks = (edge for edge in links.edges if edge.name == "mock" and edge.via == "attribute")
    owners = (links.owner(edge.source) for edge in marks if _is_runners_file(links.nodes[edge.target].label.file))
    return {at for at in owners if links.nodes[at].label.type == "function"}


def _is_runners(edge: Edge, nodes: list[Node], adopted: set[int]) -> bool:
    holder = nodes[edge.source].label
    if edge.source in adopted or _is_runners_file(holder.file) or holder.type == "WarningMessage":
        return edge.name != "f_back"  # a leaked frame holds its callers, whoever stands between them
    if edge.via == "local":
        return not edge.name  # `@py_assert1`, from a rewritten assertion
    return (edge.via, edge.name) in _SLOTS


@cache
def _is_runners_file(file: str) -> bool:
    return file.startswith(_FOLDERS) or library_of(file).startswith(_PLUGINS) or library_of(file) == "mock"


def _reached(links: GraphIndex, starts: list[int]) -> set[int]:
    reached, queue = set(starts), list(starts)
    for node in queue:
        for edge in links.outgoing[node]:
            if edge.target not in reached:
                reached.add(edge.target)
                queue.append(edge.target)
    return reached


def _subgraph(links: GraphIndex, kept: set[int], original: Iterable[Edge]) -> Graph:
    """With reference counts to match, so that a cut frees what it would without the runner."""
    numbers = {at: number for number, at in enumerate(sorted(kept))}
    edges = [edge for edge in links.edges if edge.source in kept]
    counts = [node.refcount for node in links.nodes]
    for edge in original:
        counts[edge.target] -= 1
    for edge in edges:
        counts[edge.target] += 1
    return Graph(
        tuple(links.nodes[at]._replace(refcount=counts[at]) for at in numbers),
        tuple(Edge(numbers[edge.source], numbers[edge.target], *edge[2:]) for edge in edges),
    )


def _without(counter: AllocatorTotals, lost: list[int], reach: Reachability) -> AllocatorTotals:
    """Or the bytes would come back as memory that no object accounts for."""
    nodes = reach.links.nodes
    own = [at for at in lost if nodes[at].label.name == counter.device]
    sizes = {at: nodes[at].size for at in own if counter.allocator in ("malloc", nodes[at].label.type)}
    total, freed = sum(sizes.values()), sum(size for at, size in sizes.items() if at in reach.collectable)
    released = None if counter.released is None else counter.released - freed
    return replace(counter, allocated=counter.allocated - total, requested=counter.requested - total, released=released)
