"""Why one object is alive: an observation for each way in which it is held."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from letgo._graph.garbage import Garbage
from letgo._graph.reachability import Reachability
from letgo._graph.tally import HANDLES, PoolSelection, largest_pools, tally_of, weight
from letgo._model.facts import KeptByPython, Target
from letgo._model.graph import OPAQUE, OWN, TARGET, Edge, Graph, Node
from letgo._model.observation import Cut, Observation
from letgo._model.suspect import Suspect
from letgo._observe.heap.cycles import observe_pile
from letgo._observe.heap.sites import Site, cause_of, observe_site

_MAX_HOLDERS = 8


def weighted(graph: Graph) -> Graph:
    """Give the target a token weight, so that a loop is seen to hold it even if it owns no buffer."""
    nodes = (node._replace(flags=node.flags | OPAQUE) if node.flags & TARGET else node for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def observe_target(reach: Reachability) -> Iterator[Observation]:
    links = reach.links
    target = next(at for at, node in enumerate(links.nodes) if node.flags & TARGET)
    owned = _owned(reach, target)
    tally = tally_of(links.nodes, owned)
    pools = largest_pools(tally) or PoolSelection("cpu", (HANDLES,))
    size = pools.of(tally) if largest_pools(tally) else 0
    aliases = tuple(_aliases(reach, target, pools))
    for seen in _cycle(reach, target, pools, size) if target in reach.garbage else _holders(reach, target, pools):
        cut = _marked_edges(reach, seen) if seen.suspect.shape == "rooted" else []
        freed = pools.of(tally_of(links.nodes, links.freed_by(cut))) if cut else seen.bytes_freed
        seen = seen.with_freed(freed if size else None).with_facts(Target(links.nodes[target], aliases))
        yield replace(seen, bytes_held=size)


def _aliases(reach: Reachability, target: int, pools: PoolSelection) -> Iterator[Cut]:
    """Find another holder of the target's buffer, such as the result of `.detach()` or `.numpy()`."""
    links = reach.links
    for buffer in [edge.target for edge in links.outgoing[target] if edge.via == "storage"][:1]:
        rest = Reachability(links, set(links.outgoing[target]))
        assigned = [edge for edge in rest.path_to(buffer) if links.is_assignable(edge)] if buffer in rest.named else []
        if assigned and (cut := observe_site(Site(rest, [assigned[-1].target], [buffer]), (), pools, False).cut):
            yield cut


def _marked_edges(reach: Reachability, seen: Observation) -> list[Edge]:
    nodes = reach.links.nodes
    marked = {(id(step.source), id(step.target), step.name) for step in seen.suspect.path if step.cut}
    return [edge for edge in reach.links.edges if (id(nodes[edge.source]), id(nodes[edge.target]), edge.name) in marked]


def _owned(reach: Reachability, target: int) -> list[int]:
    """What would die with the target; failing that, the buffer that it shares."""
    links = reach.links
    dead = links.freed_by(links.outgoing[target])
    shared = [edge.target for edge in links.outgoing[target] if edge.via == "storage"]
    return [node for node in {*dead, *shared} if weight(links.nodes[node])]


def _cycle(reach: Reachability, target: int, pools: PoolSelection, size: int) -> Iterator[Observation]:
    scene = Garbage(reach, {}, with_handles=True)
    for cause, pile in scene.piles.items():
        if target in pile.held:
            yield observe_pile(cause, replace(pile, held=[target]), scene, pools, size)


def _holders(reach: Reachability, target: int, pools: PoolSelection) -> Iterator[Observation]:
    """Find a path, take its last reference away, and look again."""
    links, seen = reach.links, set()
    without: set[Edge] = set()
    for _ in range(_MAX_HOLDERS * 2):
        if target not in reach.parent:
            return
        path = reach.path_to(target)
        root = links.nodes[path[0].source if path else target]
        if target not in reach.named and not root.excess:
            return
        assigned = [edge for edge in path if links.is_assignable(edge)]
        entry = assigned[-1].target if assigned else path[-1].target if path else target
        cause = cause_of(reach, entry)
        if cause not in seen and not root.flags & OWN:
            seen.add(cause)
            yield _with_python_as_holder(observe_site(Site(reach, [entry], [target]), cause, pools, False), root, path)
        if not path or len(seen) == _MAX_HOLDERS:
            return
        last = assigned[-1] if assigned else path[-1]
        without.update(
            edge for edge in links.outgoing[last.source] if edge.target == last.target and edge.kind == last.kind
        )
        reach = Reachability(links, without)


def _with_python_as_holder(seen: Observation, root: Node, path: Sequence[Edge]) -> Observation:
    """A module, its globals and a running frame are alive by design, and have no reference to cut."""
    if root.label.role == "module" and all(edge.via == "plumbing" for edge in path):
        kept = KeptByPython("globals" if path else "module", root)
    elif root.label.role == "running" and [edge.kind for edge in path] == [("field", "<frame>")]:
        kept = KeptByPython("frame", root)
    else:
        return seen
    return replace(seen.with_facts(kept), cut=None, suspect=Suspect(seen.fingerprint, "rooted"))
