"""Finds what was made since the first capture and is still held, but does not grow."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from letgo._graph.reachability import Reachability
from letgo._graph.slots import namesakes
from letgo._graph.tally import GRAPH, largest_pools, object_bytes
from letgo._judge.policy import MIN_OBJECT_BYTES, MIN_TEXT_BYTES, noise_rate
from letgo._model.graph import NEW, Node
from letgo._model.observation import Observation
from letgo._observe.heap.sites import Cause, Site, cause_of, fingerprinted, listed_tally, observe_site

_MAX_NOTES = 20


def observe_retained(first: Reachability, reach: Reachability, claimed: Collection[int]) -> Iterator[Observation]:
    nodes = reach.links.nodes
    # What was garbage may have been collected since, and its address used again.
    old = {_identity(node) for at, node in enumerate(first.links.nodes) if at not in first.garbage}
    unseen = {at for at in reach.parent if _identity(nodes[at]) not in old}
    counted = {at for at, node in enumerate(nodes) if node.flags & NEW}
    bulks = set(reach.links.having("objects"))
    unseen -= {at for at in unseen - bulks if nodes[at].members > 1 and not _is_new_crowd(first, reach, at, counted)}
    unseen = unseen - bulks | _new_bulks(first, reach, bulks)
    sites = sites_of(reach, {at for at in unseen if at not in claimed}, counted or unseen)
    largest = sorted(sites.items(), key=lambda item: -listed_tally(item[1]).total())
    for cause, site in largest[:_MAX_NOTES]:
        pools = largest_pools(listed_tally(site))
        if pools and pools.members != (GRAPH,):
            seen = observe_site(site, cause, pools, grows=False)
            if seen.bytes_held >= noise_rate(pools.libraries):
                yield seen


def sites_of(reach: Reachability, wanted: Collection[int], new: Collection[int]) -> dict[Cause, Site]:
    """By cause, the buffers among the wanted nodes, each under the first reference from an old object to a new one."""
    nodes, links = reach.links.nodes, reach.links
    entry_of: dict[int, int | None] = {}  # the first new object on the way to each node, or its assignable holder
    last_assigned: dict[int, int] = {}
    sites: dict[int, list[int]] = defaultdict(list)
    for at, edge in reach.parent.items():
        node = nodes[at]
        is_buffer = node.label.role in ("buffer", "objects")
        if edge is None:
            entry_of[at], last_assigned[at] = None, at
        else:
            last_assigned[at] = at if links.is_assignable(edge) else last_assigned[edge.source]
            entry_of[at] = entry_of[edge.source]
            if entry_of[at] is None and edge.via != "plumbing" and (at in new or is_buffer):
                entry_of[at] = last_assigned[at]
        # Imports bring large strings with them, which are nobody's leak.
        is_text = node.label.role == "buffer" and node.label.type in ("str", "bytes")
        if is_buffer and at in wanted and (not is_text or node.size >= MIN_TEXT_BYTES):
            entry = entry_of[at]
            sites[at if entry is None else entry].append(at)

    exact = namesakes(links)
    causes: dict[Cause, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for entry, held in sites.items():
        entries, all_held = causes[cause_of(reach, entry, exact=exact)]
        entries.append(entry)
        all_held += held
    names = fingerprinted(causes, exact)
    return {names[cause]: Site(reach, entries, held) for cause, (entries, held) in causes.items()}


def _new_bulks(first: Reachability, reach: Reachability, bulks: Collection[int]) -> set[int]:
    """Those that are mostly new. A holder's first bulk is not, if there are no more objects in all."""
    nodes, before = reach.links.nodes, first.links.nodes
    sizes = {before[at].address: before[at].size for at in first.links.having("objects") if at not in first.garbage}
    if object_bytes(nodes) - sum(sizes.values()) < MIN_OBJECT_BYTES:
        return set()
    return {at for at in bulks if at in reach.parent and nodes[at].size > 2 * sizes.get(nodes[at].address, 0)}


def _is_new_crowd(first: Reachability, reach: Reachability, node: int, counted: Collection[int]) -> bool:
    """A crowd names only its newest member. So its holders have to tell, or else its size."""
    if counted:
        return any(edge.target in counted for edge in reach.path_to(node))
    crowd = reach.links.nodes[node]
    return crowd.members > sum(old.members for old in first.links.nodes if old.label == crowd.label)


def _identity(node: Node) -> tuple[str, int, int]:
    return node.label.type, node.address, node.size * (node.label.role == "buffer")
