"""The largest holders in one capture, by the names that a person would give them: `model`, `optimizer.state`."""

from collections import defaultdict
from collections.abc import Iterator

from letgo._analysis.lead import Lead
from letgo._analysis.reach import Reach
from letgo._analysis.sites import Site, cause_of, explain_site
from letgo._analysis.slots import generalise
from letgo._analysis.tally import Scale
from letgo._model.graph import REGISTRY, ROOT_ROLES

_MAX_HOLDERS = 10
_NEGLIGIBLE = 1024  # bytes, beside a holder of a thousand times as much


def largest_holders(reach: Reach, device: str | None = None) -> Iterator[Lead]:
    """`retained` notes. What an autograd graph has saved is listed apart from the rest of its holder."""
    nodes = reach.links.nodes
    buffers = [at for at in reach.parent if nodes[at].label.role == "buffer" and nodes[at].size]
    # Small strings that came with the imports are of no interest.
    buffers = [at for at in buffers if nodes[at].label.type not in ("str", "bytes") or nodes[at].size >= 1 << 20]
    groups = []
    for place in [device] if device else sorted({nodes[at].label.name for at in buffers}):
        groups += _group(reach, [at for at in buffers if nodes[at].label.name == place])
    groups.sort(key=lambda group: -sum(nodes[at].size for at in group[0].held))
    sizes = [sum(nodes[at].size for at in site.held) for site, _ in groups[:_MAX_HOLDERS]]
    for (site, saved), size in zip(groups, sizes, strict=False):
        if size < min(_NEGLIGIBLE, sizes[0] // 1000):
            break
        pools = {(nodes[at].label.name, nodes[at].label.type) for at in site.held}
        scale = Scale(nodes[site.held[0]].label.name, tuple(pools))
        lead = explain_site(site, (*cause_of(reach, site.entries[0]), *["saved"] * saved), scale, grows=False)
        yield lead.with_finding(summary=f"saved for backward and {lead.finding.summary}") if saved else lead


def _group(reach: Reach, buffers: list[int]) -> list[tuple[Site, bool]]:
    nodes = reach.links.nodes
    beneath = dict.fromkeys(reach.parent, 0)
    for at in buffers:
        beneath[at] = nodes[at].size
    for at, edge in reversed(reach.parent.items()):
        if edge is not None:
            beneath[edge.source] += beneath[at]

    # Each node's name-giver: a root's variable, and the attributes that follow it, up to a container or a model.
    named: dict[int, tuple[int, bool, bool]] = {}  # node → (entry, whether a longer name may follow, saved)
    for at, edge in reach.parent.items():
        if not beneath[at]:
            continue
        if edge is None:
            named[at] = at, nodes[at].label.role in ROOT_ROLES, False
            continue
        entry, is_open, saved = named[edge.source]
        if edge.via == "plumbing":
            named[at] = entry, is_open and not nodes[at].flags & REGISTRY, saved
        elif is_open and (reach.parent[entry] is None or _lengthens(edge.via, nodes[at].label.role)):
            named[at] = at, nodes[at].label.role in ("object", "class"), saved
        else:
            named[at] = entry, False, saved or edge.name.startswith("saved")

    sites: dict[tuple[object, bool], tuple[dict[int, None], list[int]]] = defaultdict(lambda: ({}, []))
    for at in buffers:
        entry, _, saved = named[at]
        key = entry if reach.parent[entry] else generalise(nodes[entry].label.type)
        sites[key, saved][0][entry] = None
        sites[key, saved][1].append(at)
    return [(Site(reach, list(entries), held), saved) for (_, saved), (entries, held) in sites.items()]


def _lengthens(via: str, role: str) -> bool:
    return via == "attribute" and role != "array"
