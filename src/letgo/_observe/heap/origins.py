"""Joins an allocator's recorded stacks to the holders: one finding then says who allocated, and who holds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from letgo._model.capture import Capture
from letgo._model.history import Stack
from letgo._model.observation import Observation
from letgo._model.stacks import allocation_culprits


def with_origins(observations: Iterable[Observation], captures: Sequence[Capture]) -> list[Observation]:
    """The lines are those of the tensor or buffer at the end of the finding's path."""
    stacks: dict[int, Stack] = {}  # by node, since an address may be another buffer's in the next capture
    for capture in captures:
        known = {(origin.device, at): origin.stack for origin in capture.origins for at in origin.addresses}
        for node in capture.graph.nodes if known else ():
            if node.label.role == "buffer" and (stack := known.get((node.label.name, node.address))):
                stacks[id(node)] = stack
        nodes = capture.graph.nodes
        for edge in capture.graph.edges if known else ():  # the path of why() ends at the tensor
            if edge.via == "storage" and (stack := stacks.get(id(nodes[edge.target]))):
                stacks[id(nodes[edge.source])] = stack
    return [
        replace(seen, culprits=seen.culprits + allocation_culprits(stacks.get(id(_buffer_of(seen)), ())))
        for seen in observations
    ]


def _buffer_of(seen: Observation) -> object:
    return seen.cut and (seen.cut.path[-1].target if seen.cut.path else seen.cut.root)
