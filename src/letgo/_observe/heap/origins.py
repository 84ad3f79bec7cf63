"""Joins an allocator's recorded stacks to the holders: one finding then says who allocated, and who holds."""

from collections.abc import Iterable, Sequence

from letgo._model.capture import Capture
from letgo._model.history import Stack
from letgo._model.report import Culprit
from letgo._observe.lead import Lead


def with_origins(leads: Iterable[Lead], captures: Sequence[Capture]) -> list[Lead]:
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
    return [_with_lines(lead, stacks.get(id(_buffer_of(lead)), ())) for lead in leads]


def _buffer_of(lead: Lead) -> object:
    return lead.suspect.path[-1].target if lead.suspect.path else lead.suspect.root


def _with_lines(lead: Lead, stack: Stack) -> Lead:
    lines = (Culprit(*frame, "allocation", caller=depth > 0) for depth, frame in enumerate(stack))
    return lead.with_finding(culprits=(*lead.finding.culprits, *lines)) if stack else lead
