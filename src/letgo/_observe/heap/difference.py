"""The bytes under each variable, and how they differ between two captures of one process."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from letgo._graph.reachability import Reachability

_MAX_NAMES = 3
UNNAMED = "other holders"

Holdings = dict[str, Counter[str]]  # device → holder → bytes


def holdings_of(reach: Reachability) -> Holdings:
    """Of the reachable buffers. A holder is a variable and the attributes that follow it: `trainer.history`."""
    nodes, held = reach.links.nodes, defaultdict[str, Counter[str]](Counter)
    names: dict[int, tuple[str, int]] = {}  # node → its holder, and how many more names that may take
    for at, edge in reach.parent.items():
        if at not in reach.named:
            continue
        name, room = names[edge.source] if edge else ("", _MAX_NAMES)
        if edge and room and edge.via != "plumbing":
            if edge.via in ("global", "local", "attribute"):
                name, room = f"{name}.{edge.name}" if name else edge.name, room - 1
            elif name:
                room = 0
        label = nodes[at].label
        names[at] = name, 0 if name and label.role == "array" else room
        if label.role == "buffer":
            held[label.name][name or UNNAMED] += nodes[at].size
    return held


def differences(first: Reachability, last: Reachability) -> Iterator[tuple[str, Counter[str], Counter[str]]]:
    """For each device: what holders gained, and what they lost."""
    before, after = map(_with_the_unreachable, (first, last))
    for device in sorted({*before, *after}):
        yield device, after[device] - before[device], before[device] - after[device]


def _with_the_unreachable(reach: Reachability) -> Holdings:
    held = holdings_of(reach)
    for at, node in enumerate(reach.links.nodes):
        if node.label.role == "buffer" and at not in reach.named:
            held[node.label.name]["garbage" if at in reach.garbage else "held by C++"] += node.size
    return held
