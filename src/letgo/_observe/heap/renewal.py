"""Tells memory that piles up from memory that is replaced by more, or that fills a model's own slots."""

from collections.abc import Iterator, Sequence

from letgo._graph.reachability import Reachability
from letgo._graph.tally import GRAPH, PoolSelection, tally_of
from letgo._model import facts
from letgo._model.graph import Node
from letgo._model.observation import Fact
from letgo._model.suspect import Reference
from letgo._observe.heap.sites import Site


def renewal_facts(
    site: Site, path: Sequence[Reference], pools: PoolSelection, earlier: Sequence[Reachability], held_before: int
) -> Iterator[Fact]:
    """`earlier` are the other compared captures, and `held_before` is what the site had in the last of them."""
    nodes, before = site.reach.links.nodes, set(map(_identity, earlier[-1].links.nodes))
    # A crowd does not list its buffers, so it is taken to have stayed.
    stayed = [at for at in site.held if nodes[at].members > 1 or _identity(nodes[at]) in before]
    has_graph = tally_of(nodes, site.held)[GRAPH] > 0
    renewed = 2 * pools.of(tally_of(nodes, stayed)) < held_before and pools.members != (GRAPH,)
    if renewed:
        # A new object may get an old one's address, but hardly twice.
        lasting = before.intersection(map(_identity, earlier[-2:][0].links.nodes))
        names = (r.name for r in path if r.name.isidentifier() and _identity(r.target) not in lasting)
        yield facts.Renewed(next(names, ""))
        if _lengthens(path, earlier[-1]):
            yield facts.Lengthens()
    if has_graph:
        return
    owners = [_parameters_of(site.reach, entry) for entry in site.entries]
    first = set(map(_identity, earlier[0].links.nodes))
    if (all(owners) and (renewed or all(_identity(nodes[at]) in first for found in owners for at in found))) or (
        renewed and any(reference.target.label.type == "Parameter" for reference in path)
    ):
        yield facts.ModelState()


def _identity(node: Node) -> tuple[str, str, int, int]:
    is_sized = node.label.role in ("array", "buffer")
    return node.label.type, node.label.name, node.address, node.size * is_sized


def _parameters_of(reach: Reachability, entry: int) -> list[int]:
    """The parameters that the entry is the gradient of, or that key the table which it is in."""
    links, way = reach.links, reach.path_to(entry)
    if way and way[-1].is_gradient:
        return [way[-1].source]
    for edge in way[-2:]:
        keys = [other.target for other in links.outgoing[edge.source] if other.via == "key"]
        if keys and all(links.nodes[key].label.type == "Parameter" for key in keys):
            return keys
    return []


def _lengthens(path: Sequence[Reference], before: Reachability) -> bool:
    """Whether the tensor has grown along an inner dimension, as a sequence's keys and values do."""
    array = next((r.target.label for r in reversed(path) if r.target.label.role == "array"), None)
    rows, comma, _ = array.name.partition(",") if array else ("", "", "")
    return bool(comma) and any(
        node.label.role == "array"
        and node.label.name.startswith(rows + comma)
        and _differences(node.label.name, array.name if array else "") == 1
        for node in before.links.nodes
    )


def _differences(first: str, second: str) -> int:
    shapes = first.split(","), second.split(",")
    return sum(a != b for a, b in zip(*shapes, strict=True)) if len(shapes[0]) == len(shapes[1]) else 0
