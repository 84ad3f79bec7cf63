"""A site is the slot to blame for what lies beneath it. This finds its cut."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from letgo._graph.reachability import Reachability
from letgo._graph.slots import generalise, spelling
from letgo._graph.tally import GRAPH, OBJECTS, PoolSelection, Tally, largest_pools, population, tally_of
from letgo._judge.policy import MIN_LIBRARY_OBJECT_BYTES, MIN_OBJECT_BYTES
from letgo._model import facts
from letgo._model.graph import NATIVE_HELD, ROOT_ROLES, Edge, Node
from letgo._model.names import is_hidden
from letgo._model.observation import Cut, Observation
from letgo._model.places import library_of
from letgo._model.report import fingerprint
from letgo._model.series import Trend
from letgo._model.suspect import Reference, Suspect
from letgo._observe.heap.patterns import holder_pattern

_NAMED = frozenset({"attribute", "global", "local", "closure", "default", "context"})
_MAX_OTHER_HOLDERS, _MAX_SIBLINGS = 3, 32

Cause = tuple[str, ...]


@dataclass(frozen=True)
class Site:
    reach: Reachability
    entries: Sequence[int]  # the objects in the slot
    held: Sequence[int]  # the nodes beneath them that weigh something
    link: Edge | None = None  # where they form a chain, one of the references that join it


def cause_of(reach: Reachability, entry: int, tables: Collection[int] = (), exact: Collection[str] = ()) -> Cause:
    """Names a site by the last name on the way to it, so that the same attribute of many objects is one cause."""
    links, node = reach.links, entry
    tail: list[str] = []
    while (edge := reach.parent[node]) is not None:
        node = edge.source
        if edge.is_gradient:
            return ("gradients",)
        if edge.via in _NAMED:
            holder = links.nodes[links.owner(node)].label
            who = (
                holder.type if holder.role == "array" else "" if holder.role == "module" else holder.name or holder.type
            )
            where = os.path.basename(holder.file) or holder.module
            name = "*" if links.nodes[node].address in tables else spelling(edge.name, exact)
            return where, generalise(who), edge.via, name, *tail[-3:]
        if edge.via != "plumbing":
            # The entry's own key varies, but a key higher up names its container.
            tail.append(spelling(edge.name, exact) if edge.via == "value" and tail else "*")
    root = links.nodes[node].label
    return root.role, root.name if root.role in ROOT_ROLES else generalise(root.type), *tail[-3:]


def fingerprinted(causes: Iterable[Cause], exact: Collection[str]) -> dict[Cause, Cause]:
    """What each cause's fingerprint is made of. Digits count only from the second of several namesakes on."""
    firsts: dict[Cause, Cause] = {}
    found = {}
    for cause in sorted(causes):
        shared = tuple(generalise(part) if part in exact else part for part in cause)
        found[cause] = shared if firsts.setdefault(shared, cause) == cause else cause
    return found


def observe_site(site: Site, cause: Sequence[str], pools: PoolSelection, grows: bool) -> Observation:
    reach, links = site.reach, site.reach.links
    held, tally = site.held, tally_of(links.nodes, site.held)
    if not tally.keys() <= set(pools.members):
        held = [node for node in held if pools.holds(links.nodes[node])] or held
    plain = are_plain_objects(tally, pools)
    like = [node for node in held if (links.nodes[node].label.role == "objects") == plain] if tally[OBJECTS] else held
    example = max(reversed(like or held), key=links.sizes.__getitem__)
    edges = reach.path_to(example)
    entries, count = set(site.entries), population(links.nodes, site.entries)
    cut = [edge for entry in site.entries if (edge := reach.parent[entry]) is not None]
    cut += [
        twin for edge in cut for twin in links.incoming[edge.target] if twin is not edge and twin.source == edge.source
    ]
    first = next((edge for edge in edges if edge.target in entries), None)
    threads = count if not cut and edges and links.nodes[edges[0].source].label.role == "running" else 0
    if threads:  # there are more and more frames, each with the same local
        first = next(edge for edge in edges if edge.via != "plumbing")
        cut = [edge for entry in entries for edge in links.outgoing[entry] if edge.kind == edges[0].kind]
    path = links.references(edges, [first] if first else [])
    size = pools.of(tally)
    root = links.nodes[edges[0].source if edges else example]
    stray = root.label.role not in ROOT_ROLES
    others: list[tuple[Reference, ...]] = []
    freed = _freed(reach, cut, held, pools)
    if grows and cut and not threads and freed * 2 < size:
        others, cut = _other_holders(reach, cut, held)
        freed = _freed(reach, cut, held, pools)

    many = count if first and first.via not in _NAMED else 0
    if first and first.via in ("key", "value") and (keyed := [edge.target for edge in cut if edge.via == "key"]):
        keys = population(links.nodes, keyed)
        many = max(keys, many - keys)  # a key and its value are one entry
    siblings = tuple(dict.fromkeys(links.nodes[edge.source].address for edge in cut))[-_MAX_SIBLINGS:] if many else ()
    traced = path
    if grows and first and first.via == "attribute" and _count_names(links.nodes, cut, first.source) > 2:
        many = count  # attributes that serve as a table's keys
        path = tuple(reference._replace(name="*") if reference.cut else reference for reference in path)
    if stray and not first:
        pattern, variable = "native_held" if root.flags & NATIVE_HELD else "stray", ""
    elif grows and not cut and root.label.role == "module":  # there are more and more modules
        pattern, variable = "module_table", ""
    else:
        pattern, variable = holder_pattern(path, grows, many or threads) if path else ("", "")
    link = links.references([site.link])[0] if grows and site.link else None
    if link and pattern in ("accumulator", "sequence", "table"):
        pattern, variable = "chain", link.name if link.via in _NAMED else ""
    name = fingerprint("held", *cause)
    shape: Literal["stray", "rooted"] = "stray" if stray and not first else "rooted"
    native = root.flags & NATIVE_HELD or any(reference.holder.label.role == "autograd" for reference in path)
    return Observation(
        name,
        pools.device,
        size,
        "unknown" if stray else "root",
        trend=Trend("lasting" if grows else "level"),
        cut=Cut(path, tuple(others), root, pattern, variable, many, threads, freed if cut and size else None),
        suspect=Suspect(name, shape, traced, tuple(others), root, siblings=siblings, link=link, recurs=grows),
    ).with_facts(
        facts.Buffers(pools.libraries),
        facts.PlainObjects() if plain else None,
        facts.ThroughNative() if native or pools.members == (GRAPH,) else None,
        facts.AwaitsBackward() if _saves_activation(reach, edges) else None,
        facts.HeldOtherwise() if cut and not threads and freed * 2 < size else None,
    )


def listed_tally(site: Site) -> Tally:
    """What the site holds, without its ordinary objects unless they are enough to be listed."""
    nodes = site.reach.links.nodes
    tally = tally_of(nodes, site.held)
    if tally[OBJECTS] >= MIN_OBJECT_BYTES:
        way = site.reach.path_to(site.held[0])
        root = nodes[way[0].source if way else site.held[0]].label
        is_programs = root.role == "running" or root.name == "__main__" or (root.file and not library_of(root.file))
        # What a program has imported leads on to the libraries' own tables.
        is_programs = is_programs and not any(
            nodes[edge.target].label.role == "module" or edge.name == "__builtins__" for edge in way
        )
        pools = largest_pools(tally)
        if pools and OBJECTS in pools.members and (is_programs or tally[OBJECTS] >= MIN_LIBRARY_OBJECT_BYTES):
            return tally
    del tally[OBJECTS]
    return tally


def are_plain_objects(tally: Tally, pools: PoolSelection) -> bool:
    return OBJECTS in pools.members and 2 * tally[OBJECTS] > pools.of(tally)


def _saves_activation(reach: Reachability, path: Sequence[Edge]) -> bool:
    """A backward pass frees what a graph has saved, so this graph has had none, or is kept for another."""
    return any(
        edge.name.startswith("saved") and reach.links.nodes[edge.source].label.role == "autograd" for edge in path
    )


def _count_names(nodes: tuple[Node, ...], edges: Sequence[Edge], source: int) -> int:
    targets = {edge if is_hidden(edge.name) else edge.name: edge.target for edge in edges if edge.source == source}
    return population(nodes, targets.values())


def _freed(reach: Reachability, cut: Collection[Edge], held: Collection[int], pools: PoolSelection) -> int:
    return pools.of(tally_of(reach.links.nodes, set(held).intersection(reach.links.freed_by(cut))))


def _other_holders(
    reach: Reachability, cut: list[Edge], held: Sequence[int]
) -> tuple[list[tuple[Reference, ...]], list[Edge]]:
    """Where other containers keep the same objects, their references belong to the cut too."""
    links, paths = reach.links, []
    for _ in range(_MAX_OTHER_HOLDERS):
        rest = Reachability(links, without=set(cut))
        alive = [node for node in held if node in rest.named]
        if len(alive) * 2 < len(held):
            break
        beneath = Counter(alive)
        for node, edge in reversed(rest.parent.items()):
            if edge is not None and beneath[node]:
                beneath[edge.source] += beneath[node]
        edges = rest.path_to(alive[-1])
        fork = next((at for at, edge in enumerate(edges) if beneath[edge.target] * 2 < len(alive)), len(edges) - 1)
        # All that leads into one graph keeps it, so the paths fork early. The reference to change is the tensor's.
        fork = next((at for at, edge in enumerate(edges) if edge.name == "grad_fn"), fork)
        edge = next((edge for edge in reversed(edges[: fork + 1]) if links.is_assignable(edge)), None)
        if edge is None:
            break
        if edge.via in _NAMED:
            holder = links.nodes[links.owner(edge.source)].label
            named = (other for other in links.edges if other.kind == edge.kind)
            like = [other for other in named if links.nodes[links.owner(other.source)].label == holder]
        else:
            like = [other for other in links.outgoing[edge.source] if other.via not in _NAMED]
        cut = cut + [other for other in like if beneath[other.target] and other not in cut[-1:]]
        paths.append(links.references(edges[: edges.index(edge) + 1], [edge]))
    return paths, cut
