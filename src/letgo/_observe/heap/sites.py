"""A site is the slot to blame for what lies beneath it. This turns one into a finding."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from letgo._catalogue.fixes import FIXES
from letgo._graph.reachability import Reach
from letgo._graph.slots import generalise
from letgo._graph.tally import AUTOGRAD_NODE_BYTES, GRAPH, Scale, tally_of
from letgo._model.graph import NATIVE_HELD, ROOT_ROLES, VIEW, Edge
from letgo._model.names import is_hidden
from letgo._model.report import Finding, Kind, fingerprint
from letgo._model.suspect import Reference, Suspect
from letgo._model.units import format_bytes
from letgo._observe.heap.paths import describe, expression, hops
from letgo._observe.heap.patterns import fix_for_holder
from letgo._observe.lead import Lead

_NAMED = frozenset({"attribute", "global", "local", "closure", "default", "context"})
_MAX_OTHER_HOLDERS, _MAX_SIBLINGS = 3, 32


@dataclass(frozen=True)
class Site:
    reach: Reach
    entries: Sequence[int]  # the objects in the slot
    held: Sequence[int]  # the nodes beneath them that weigh something


def cause_of(reach: Reach, entry: int, tables: Collection[int] = ()) -> tuple[str, ...]:
    """Names a site by the last name on the way to it, so that the same attribute of many objects is one cause."""
    links, node = reach.links, entry
    tail: list[str] = []
    while (edge := reach.parent[node]) is not None:
        node = edge.source
        if edge[2:4] == ("native", "grad"):
            return ("gradients",)
        if edge.via in _NAMED:
            holder = links.nodes[links.owner(node)].label
            who = (
                holder.type if holder.role == "array" else "" if holder.role == "module" else holder.name or holder.type
            )
            where = os.path.basename(holder.file) or holder.module
            name = "*" if links.nodes[node].address in tables else generalise(edge.name)
            return where, generalise(who), edge.via, name, *tail[-3:]
        if edge.via != "plumbing":
            # Of a container's entries, the keys are data. Of those on the way, a key is as good as a name.
            tail.append(generalise(edge.name) if edge.via == "value" and tail else "*")
    root = links.nodes[node].label
    return root.role, root.name if root.role in ROOT_ROLES else generalise(root.type), *tail[-3:]


def explain_site(site: Site, cause: Sequence[str], scale: Scale, grows: bool) -> Lead:
    reach, links = site.reach, site.reach.links
    held, tally = site.held, tally_of(links.nodes, site.held)
    if not tally.keys() <= set(scale.pools):
        held = [node for node in held if scale.holds(links.nodes[node])] or held
    example = max(reversed(held), key=links.sizes.__getitem__)
    edges = reach.path_to(example)
    entries = set(site.entries)
    cut = [edge for entry in site.entries if (edge := reach.parent[entry]) is not None]
    cut += [
        twin for edge in cut for twin in links.incoming[edge.target] if twin is not edge and twin.source == edge.source
    ]
    first = next((edge for edge in edges if edge.target in entries), None)
    threads = len(entries) if not cut and edges and links.nodes[edges[0].source].label.role == "running" else 0
    if threads:  # there are more and more frames, each with the same local
        first = next(edge for edge in edges if edge.via != "plumbing")
        cut = [edge for entry in entries for edge in links.outgoing[entry] if edge[2:] == edges[0][2:]]
    path = links.references(edges, [first] if first else [])
    size = scale.of(tally)
    root = links.nodes[edges[0].source if edges else example]
    stray = root.label.role not in ROOT_ROLES
    others: list[tuple[Reference, ...]] = []
    freed = _freed(reach, cut, held, scale)
    if grows and cut and not threads and freed * 2 < size:
        others, cut = _other_holders(reach, cut, held)
        freed = _freed(reach, cut, held, scale)

    many = len(site.entries) if first and first.via not in _NAMED else 0
    if first and first.via in ("key", "value") and (keys := sum(edge.via == "key" for edge in cut)):
        many = max(keys, many - keys)  # a key and its value are one entry
    siblings = tuple(dict.fromkeys(links.nodes[edge.source].address for edge in cut))[-_MAX_SIBLINGS:] if many else ()
    traced = path
    if grows and first and first.via == "attribute" and _count_names(cut, first.source) > 2:
        many = len(site.entries)  # attributes that serve as a table's keys
        path = tuple(reference._replace(name="*") if reference.cut else reference for reference in path)
    kind: Kind = "retained" if not grows else "unknown_holder" if stray else "growth"
    name = fingerprint("held", *cause)
    diagram = [hop for other in others for hop in hops(other, many=many)]
    diagram += hops(path, many=many, root=root if stray and not first else None)
    as_python = "" if stray else expression(path, many)
    if stray and not first:
        fix = FIXES["native_held" if root.flags & NATIVE_HELD else "stray"]
    else:
        fix = fix_for_holder(path, grows, many or threads) if path else ""
    finding = Finding(
        kind=kind,
        severity="note",
        device=scale.device,
        bytes_held=size,
        summary=f"kept by {_holder(path, stray, many)}" + (f", in each of {threads:,} frames" if threads > 1 else ""),
        fingerprint=name,
        bytes_freed_by_cut=freed if cut and scale.device and size else None,
        freed_by_gc=False,
        path=tuple(diagram),
        expression=as_python,
        details=tuple(_details(path, scale, bool(cut) and not threads and freed * 2 < size)),
        fix=fix,
    )
    shape: Literal["stray", "rooted"] = "stray" if stray and not first else "rooted"
    suspect = Suspect(name, shape, traced, tuple(others), root, siblings=siblings, recurs=grows)
    native = bool(root.flags & NATIVE_HELD) or any(reference.holder.label.role == "autograd" for reference in path)
    return Lead(finding, suspect, through_native=native or scale.pools == (GRAPH,))


def _count_names(edges: Sequence[Edge], source: int) -> int:
    return len({edge if is_hidden(edge.name) else edge.name for edge in edges if edge.source == source})


def _holder(path: Sequence[Reference], stray: bool, many: int) -> str:
    at = next((at for at, reference in enumerate(path) if reference.cut), None)
    if at is None or stray:
        return "native code that letgo cannot see into"
    if path[at].name == "grad" and path[at].via == "native":
        return f"the gradients of {many:,} tensors" if many > 1 else "a gradient"
    text = expression(path[: at + 1], many).removesuffix("[*]").removesuffix(".*")
    reads_whole = all(r.via in ("attribute", "item", "value", "field") for r in path[1:at])
    if text and reads_whole:
        return f"`{text}`" + (f" in {describe(path[0].holder).partition(' of ')[2]}" if path[0].via == "local" else "")
    named = next((one for one in reversed(path[: at + 1]) if one.via in _NAMED and one.name != "*"), None)
    if named is None or named.via == "default":
        return describe(path[0].holder) if named is None else f"a default argument of {describe(named.holder)}"
    return f"`{named.name}` of {describe(named.holder)}" if named.name else describe(named.holder)


def _freed(reach: Reach, cut: Collection[Edge], held: Collection[int], scale: Scale) -> int:
    return scale.of(tally_of(reach.links.nodes, set(held).intersection(reach.links.freed_by(cut))))


def _other_holders(
    reach: Reach, cut: list[Edge], held: Sequence[int]
) -> tuple[list[tuple[Reference, ...]], list[Edge]]:
    """Where other containers keep the same objects, their references belong to the cut too."""
    links, paths = reach.links, []
    for _ in range(_MAX_OTHER_HOLDERS):
        rest = Reach(links, without=set(cut))
        alive = [node for node in held if node in rest.named]
        if len(alive) * 2 < len(held):
            break
        beneath = Counter(alive)
        for node, edge in reversed(rest.parent.items()):
            if edge is not None and beneath[node]:
                beneath[edge.source] += beneath[node]
        edges = rest.path_to(alive[-1])
        fork = next((at for at, edge in enumerate(edges) if beneath[edge.target] * 2 < len(alive)), len(edges) - 1)
        edge = next((edge for edge in reversed(edges[: fork + 1]) if links.is_assignable(edge)), None)
        if edge is None:
            break
        like = (other for other in links.outgoing[edge.source] if other.via not in _NAMED or other.name == edge.name)
        cut = cut + [other for other in like if beneath[other.target] and other not in cut[-1:]]
        paths.append(links.references(edges[: edges.index(edge) + 1], [edge]))
    return paths, cut


def _details(path: Sequence[Reference], scale: Scale, held_otherwise: bool) -> list[str]:
    details = []
    view = next((reference.holder for reference in path if reference.holder.flags & VIEW), None)
    if view and path[-1].target.label.role == "buffer":
        details.append(f"A view of {format_bytes(view.size)} keeps a buffer of {format_bytes(path[-1].target.size)}.")
    if scale.pools == (GRAPH,):
        details.append(f"The bytes are those of autograd nodes, estimated at {AUTOGRAD_NODE_BYTES} each.")
    if held_otherwise:
        details.append("The cut alone does not free it all: a cycle, or another holder, keeps the same objects.")
    return details
