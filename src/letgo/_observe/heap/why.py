"""Why one object is alive: a note for each way in which it is held."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from letgo._graph.garbage import Garbage
from letgo._graph.reachability import Reach
from letgo._graph.tally import HANDLES, Scale, scale_for, tally_of, weight
from letgo._model.graph import OPAQUE, OWN, ROOT_ROLES, TARGET, Edge, Graph, Node
from letgo._model.suspect import Suspect
from letgo._observe.heap.cycles import explain_pile
from letgo._observe.heap.paths import describe
from letgo._observe.heap.sites import Site, cause_of, explain_site
from letgo._observe.lead import Lead

_MAX_HOLDERS = 8
_ON_THE_STACK = "A statement that is still running, such as a `for` over the object, holds it in the same unseen way."


def weighted(graph: Graph) -> Graph:
    """Give the target a token weight, so that a loop is seen to hold it even if it owns no buffer."""
    nodes = (node._replace(flags=node.flags | OPAQUE) if node.flags & TARGET else node for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def explain_target(reach: Reach) -> Iterator[Lead]:
    links = reach.links
    target = next(at for at, node in enumerate(links.nodes) if node.flags & TARGET)
    owned = _owned(reach, target)
    tally = tally_of(links.nodes, owned)
    scale = scale_for(tally) or Scale("cpu", (HANDLES,))
    size = scale.of(tally) if scale_for(tally) else 0
    aliases = tuple(_aliases(reach, target, scale))
    for lead in _cycle(reach, target, scale, size) if target in reach.garbage else _holders(reach, target, scale):
        cut = _marked_edges(reach, lead) if lead.suspect.shape == "rooted" else []
        freed = scale.of(tally_of(links.nodes, links.freed_by(cut))) if cut else lead.finding.bytes_freed_by_cut
        summary = f"{describe(links.nodes[target])} is {lead.finding.summary}"
        details = (*lead.finding.details, *aliases)
        yield lead.with_finding(
            bytes_held=size, bytes_freed_by_cut=freed if size else None, summary=summary, details=details
        )


def _aliases(reach: Reach, target: int, scale: Scale) -> Iterator[str]:
    """Who would keep the target's buffer without it: `.detach()` and `.numpy()` share one, and refer to no tensor."""
    links = reach.links
    for buffer in [edge.target for edge in links.outgoing[target] if edge.via == "storage"][:1]:
        rest = Reach(links, set(links.outgoing[target]))
        if buffer in rest.named and (assigned := [edge for edge in rest.path_to(buffer) if links.is_assignable(edge)]):
            lead = explain_site(Site(rest, [assigned[-1].target], [buffer]), (), scale, grows=False)
            yield f"Its buffer is also {lead.finding.summary}."


def _marked_edges(reach: Reach, lead: Lead) -> list[Edge]:
    nodes = reach.links.nodes
    marked = {(id(step.source), id(step.target), step.name) for step in lead.suspect.path if step.cut}
    return [edge for edge in reach.links.edges if (id(nodes[edge.source]), id(nodes[edge.target]), edge.name) in marked]


def _owned(reach: Reach, target: int) -> list[int]:
    """What would die with the target; failing that, the buffer that it shares."""
    links = reach.links
    dead = links.freed_by(links.outgoing[target])
    shared = [edge.target for edge in links.outgoing[target] if edge.via == "storage"]
    return [node for node in {*dead, *shared} if weight(links.nodes[node])]


def _cycle(reach: Reach, target: int, scale: Scale, size: int) -> Iterator[Lead]:
    scene = Garbage(reach, {}, with_handles=True)
    for cause, pile in scene.piles.items():
        if target in pile.held:
            yield explain_pile(cause, replace(pile, held=[target]), scene, scale, size)


def _holders(reach: Reach, target: int, scale: Scale) -> Iterator[Lead]:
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
            lead = explain_site(Site(reach, [entry], [target]), cause, scale, grows=False)
            yield _reworded(lead, root, path)
        if not path or len(seen) == _MAX_HOLDERS:
            return
        last = assigned[-1] if assigned else path[-1]
        without.update(
            edge for edge in links.outgoing[last.source] if edge.target == last.target and edge[2:] == last[2:]
        )
        reach = Reach(links, without)


def _reworded(lead: Lead, root: Node, path: Sequence[Edge]) -> Lead:
    """One object may be held in ways that no buffer is."""
    role = root.label.role
    if role not in ROOT_ROLES:
        return lead.with_finding(kind="unknown_holder", details=() if path else (_ON_THE_STACK,))
    if role == "module" and all(edge.via == "plumbing" for edge in path):
        holder = f"{describe(root)}, as its globals" if path else "`sys.modules`, as every imported module is"
    elif role == "running" and [edge[2:4] for edge in path] == [("field", "<frame>")]:
        holder = "its thread, until it returns"
    else:
        return lead.with_finding(details=())
    lead = lead.with_finding(summary=f"kept by {holder}", path=(), fix="", details=(), bytes_freed_by_cut=None)
    return replace(lead, suspect=Suspect(lead.suspect.fingerprint, "rooted"))
