"""The largest holders in one capture, by the names that a person would give them: `model`, `optimizer.state`."""

from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import chain, filterfalse

from letgo._graph.reachability import Reachability
from letgo._graph.slots import generalise, namesakes
from letgo._graph.tally import PoolSelection
from letgo._judge.policy import MIN_TEXT_BYTES
from letgo._model.facts import SavedForBackward
from letgo._model.graph import REGISTRY, ROOT_ROLES
from letgo._model.observation import Observation
from letgo._observe.heap.sites import Site, cause_of, fingerprinted, listed_tally, observe_site

_MAX_HOLDERS = 10
_TEXT, _SEQUENCES = ("str", "bytes"), ("list", "tuple", "deque")
_NEGLIGIBLE = 1024  # bytes; a smaller holder is left out if the largest has a thousand times as much


def largest_holders(
    reach: Reachability, device: str | None = None, without: Container[int] = ()
) -> Iterator[Observation]:
    """Largest first. What an autograd graph has saved is listed apart from the rest of its holder."""
    nodes, buffers = reach.links.nodes, defaultdict[str, list[int]](list)
    for like, members, _ in reach.links.alike:
        role, library, place = like.label.role, like.label.type, like.label.name
        if role == "buffer" and device in (None, place):
            # Small strings that came with the imports are of no interest.
            least = MIN_TEXT_BYTES if library in _TEXT else 0
            buffers[place] += (
                (at for at in members if nodes[at].size >= least and at not in without) if least or without else members
            )
        elif role == "objects" and device in (None, "cpu"):
            buffers["cpu"] += members
    names, saves = _name_givers(reach), _saved_for_backward(reach)
    sites = (each for place in sorted(buffers) for each in _sites(reach, buffers[place], names, saves))
    weighed = [(listed_tally(site), site, saved) for site, saved in sites]
    weighed.sort(key=lambda each: -each[0].total())
    exact = namesakes(reach.links)
    causes = [cause_of(reach, site.entries[0], exact=exact) for _, site, _ in weighed[:_MAX_HOLDERS]]
    parts = fingerprinted(causes, exact)
    for cause, (tally, site, saved) in zip(causes, weighed, strict=False):
        if tally.total() < max(1, min(_NEGLIGIBLE, weighed[0][0].total() // 1000)):
            break
        pools = PoolSelection(next(iter(tally))[0], tuple(tally))
        seen = observe_site(site, (*parts[cause], *["saved"] * saved), pools, grows=False)
        yield seen.with_facts(SavedForBackward()) if saved else seen


def _name_givers(reach: Reachability) -> set[int]:
    """What a root's variables refer to, and the attributes that follow those, up to a container or a model."""
    links, found = reach.links, set()
    queue = [(at, True) for at in links.having(*ROOT_ROLES)]
    for node, in_root in queue:
        for edge in links.outgoing[node]:
            if not (in_root or edge.via in ("plumbing", "attribute")) or reach.parent.get(edge.target) is not edge:
                continue
            target = links.nodes[edge.target]
            if edge.via == "plumbing":
                if not target.flags & REGISTRY:
                    queue.append((edge.target, in_root))
            elif in_root or target.label.role != "array":
                found.add(edge.target)
                if target.label.role in ("object", "class") and target.label.type not in _SEQUENCES:
                    queue.append((edge.target, False))
    return found


def _saved_for_backward(reach: Reachability) -> set[int]:
    edges = chain.from_iterable(map(reach.links.outgoing.__getitem__, reach.links.having("autograd")))
    return {edge.target for edge in edges if edge.name.startswith("saved") and reach.parent.get(edge.target) is edge}


def _sites(reach: Reachability, buffers: list[int], names: set[int], saves: set[int]) -> Iterator[tuple[Site, bool]]:
    under_saves = reach.beneath(saves, buffers) if saves else {}
    saved = set(chain.from_iterable(held for head, held in under_saves.items() if head in saves))
    sites: dict[tuple[object, bool], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for entry, held in reach.beneath(names, buffers).items():
        key = entry if reach.parent[entry] else generalise(reach.links.nodes[entry].label.type)
        for is_saved, pick in (False, filterfalse), (True, filter):
            if part := list(pick(saved.__contains__, held)):
                sites[key, is_saved][0].append(entry)
                sites[key, is_saved][1].extend(part)
    return ((Site(reach, entries, held), is_saved) for (_, is_saved), (entries, held) in sites.items())
