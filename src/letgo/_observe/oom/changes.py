"""What the failed step holds that an earlier one did not."""

from collections.abc import Sequence

from letgo._graph.index import GraphIndex
from letgo._graph.reachability import Reachability
from letgo._judge import policy
from letgo._model.capture import Capture
from letgo._model.excess import Changes, Gain, LargerInput
from letgo._model.graph import Node
from letgo._model.observation import Observation
from letgo._model.places import library_of
from letgo._observe.heap.holders import largest_holders

_MAX_LISTED = 3


def changes_since(before: Capture, now: Reachability, holders: Sequence[Observation], step: int) -> Changes:
    """`holders` are the largest now, on one device, and `step` steps are finished."""
    then = Reachability(GraphIndex(before.graph))
    sizes = {seen.fingerprint: seen.bytes_held for seen in largest_holders(then, holders[0].device)}
    least = policy.MIN_BLAMED_SHARE * sum(seen.bytes_held for seen in holders)
    gains = (Gain(seen, seen.bytes_held - sizes.get(seen.fingerprint, 0)) for seen in holders if seen.holder == "root")
    old, new = _tensor_variables(then.links), _tensor_variables(now.links)
    larger = [key for key in new if key in old and new[key].size >= policy.MAX_EVEN_RATIO * old[key].size > 0]
    state = sum(seen.bytes_held for seen in holders if seen.cut and seen.cut.pattern == "optimizer_state")
    return Changes(
        before.step or 0,
        tuple(gain for gain in gains if gain.size >= least)[:_MAX_LISTED],
        tuple(LargerInput(key[-1], old[key].label.name, new[key].label.name) for key in larger[:_MAX_LISTED]),
        state if step == 1 and state >= least else 0,
    )


def _tensor_variables(links: GraphIndex) -> dict[tuple[str, str, str], Node]:
    """The user's own, by file, function and name."""
    found = {}
    for edge in links.edges:
        if edge.via in ("local", "global") and links.nodes[edge.target].label.role == "array":
            owner = links.nodes[links.owner(edge.source)].label
            if owner.role in ("running", "module") and not library_of(owner.file):
                found[owner.file, owner.name, edge.name] = links.nodes[edge.target]
    return found
