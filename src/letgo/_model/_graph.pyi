from collections.abc import Iterable
from typing import TypeVar

from letgo._model.graph import Edge, Node

_Row = TypeVar("_Row", Node, Edge)
_Nodes = tuple[Node, ...]
_Adjacency = tuple[tuple[Edge, ...], ...]

def rows(kind: type[_Row], /, *columns: object) -> tuple[_Row, ...]:
    """A column is a list, or, except for the first, one value for all rows."""

def adjacency(nodes: _Nodes, edges: tuple[Edge, ...], incoming: bool, /) -> _Adjacency:
    """Each node's edges, in their order."""

def alike(nodes: _Nodes, chosen: Iterable[int], /) -> list[tuple[Node, list[int], int]]:
    """(first node, members, total size) for each group with the same flags and the very same label object."""

def spread(
    nodes: _Nodes,
    outgoing: _Adjacency,
    roots: dict[int, int],
    parent: dict[int, Edge | None],
    barred: set[int],
    without: frozenset[Edge],
    prices: tuple[dict[str, int], int, int],
    /,
) -> None:
    """Add to `parent` the last edge of the cheapest path to each node that it lacks, the nearest first.

    `roots` has each root's cost; no path leads to one. `prices` are the cost of each via that does not cost 1, what
    leaving a bounded container adds, and the flag of the nodes that cost 1 less to leave.
    """

def beneath(
    nodes: _Nodes, parent: dict[int, Edge | None], heads: set[int], wanted: list[int], /
) -> dict[int, list[int]]:
    """The wanted nodes of a tree, by the last head or root on the way to each, which may be itself."""

def freed_by(nodes: _Nodes, outgoing: _Adjacency, cut: tuple[Edge, ...], /) -> list[int]:
    """Remove these references and replay reference counting. Returns the nodes that die."""
