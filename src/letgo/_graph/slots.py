"""Gives like paths one name across captures: `trainer.history[*]` is one slot, however many items it has."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from letgo._graph.index import GraphIndex
from letgo._graph.reachability import Reachability
from letgo._graph.tally import Tally, population, weight
from letgo._model.graph import ROOT_ROLES, Edge
from letgo._model.names import NUMBER, SERIAL

_NAMED = frozenset({"attribute", "global", "local", "closure", "default", "context", "field", "native", "storage"})
_CONTAINERS = frozenset({"list", "tuple", "dict", "set", "deque", "defaultdict", "OrderedDict"})
_LOOKBACK = 8  # the longest period of a linked structure that is recognised
_CHAIN_DEPTH = 12  # deeper than programs nest containers on purpose
_TABLE_NAMES = 8  # more new attributes than an object gains as it warms up
_MAX_NAMESAKES = 8  # more than a person writes out one by one


@cache
def generalise(name: str) -> str:
    """`layer_12` and `layer_13` are the same name."""
    return SERIAL.sub(NUMBER, name)


def spelling(name: str, exact: Collection[str]) -> str:
    return name if name in exact else generalise(name)


def namesakes(links: GraphIndex) -> frozenset[str]:
    """Names such as `feats1` and `feats2`, of which one object has a few. They are different variables."""
    families: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for edge in links.edges:
        if (edge.via in _NAMED or edge.via == "value") and generalise(edge.name) not in (edge.name, NUMBER):
            families[edge.source, generalise(edge.name)].add(edge.name)
    return frozenset().union(*(names for names in families.values() if 1 < len(names) <= _MAX_NAMESAKES))


def attribute_tables(first: GraphIndex, last: GraphIndex) -> set[int]:
    """The addresses of old objects that gain attribute after attribute, as a ModuleDict does. Their names are data."""
    old = {node.address for node in first.nodes}
    known = {generalise(edge.name) for edge in first.edges if edge.via == "attribute"}
    names = {(edge.source, generalise(edge.name)) for edge in last.edges if edge.via == "attribute"}
    gained = Counter(last.nodes[source].address for source, name in names if name not in known)
    return {address for address, count in gained.items() if count >= _TABLE_NAMES and address in old}


class Slot(NamedTuple):
    parent: int  # -1 for a root
    holder: str  # the type of the object that the slot is in
    name: str  # "*" for the items of a container


class Slots:
    """A tree of slots, shared by the captures that are compared."""

    def __init__(
        self, vocabulary: Collection[str] | None, tables: Collection[int] = (), exact: Collection[str] = ()
    ) -> None:
        self.slots: list[Slot] = []
        self.loops: set[int] = set()  # slots that a linked structure comes back to
        self._numbers: dict[tuple[int, str, str], int] = {}
        # Keys that the first capture lacks are treated as data, and share the slot `*`.
        self._vocabulary, self._tables, self._exact = vocabulary, tables, exact

    def place(self, reach: Reachability) -> "Occupancy":
        nodes, numbers, vocabulary, exact = reach.links.nodes, self._numbers, self._vocabulary, self._exact
        occupancy = Occupancy(reach)
        slot_of, members = occupancy.slot_of, occupancy.members
        holders: dict[int, str] = {}
        key: tuple[int, str, str]
        for node, edge in reach.parent.items():
            label = nodes[node].label
            if edge is None:
                key = -1, label.role, generalise(label.name if label.role in ROOT_ROLES else label.type)
            elif edge.via == "plumbing":
                slot_of[node], holders[node] = slot_of[edge.source], holders[edge.source]
                continue
            elif self._tables and edge.via == "attribute" and nodes[edge.source].address in self._tables:
                key = slot_of[edge.source], holders[edge.source], "*"
            elif edge.via in _NAMED:
                key = slot_of[edge.source], holders[edge.source], spelling(edge.name, exact)
            else:
                known = edge.via == "value" and edge.name and (vocabulary is None or edge.name in vocabulary)
                key = slot_of[edge.source], holders[edge.source], spelling(edge.name, exact) if known else "*"
                if edge.via == "chain":
                    key = self.slots[key[0]]
            slot = numbers.get(key)
            if slot is None:
                slot = numbers[key] = self._add(Slot(*key))
            slot_of[node], holders[node] = slot, "autograd" if label.role == "autograd" else generalise(label.type)
            members.setdefault(slot, []).append(node)
            if nodes[node].members > 1 and edge and edge.via in ("attribute", "closure") and _outnumbers(reach, edge):
                self.loops.add(slot)
            if found := weight(nodes[node]):
                occupancy.weights.setdefault(slot, Tally())[found[0]] += found[1]
        return occupancy

    def _add(self, slot: Slot) -> int:
        at = slot.parent
        for _ in range(_LOOKBACK):
            if at < 0:
                break
            if (self.slots[at].holder, self.slots[at].name) == (slot.holder, slot.name) and self._is_linked(slot, at):
                self.loops.add(at)
                return at
            at = self.slots[at].parent
        self.slots.append(slot)
        return len(self.slots) - 1

    def _is_linked(self, slot: Slot, earlier: int) -> bool:
        """Whether a repeated slot is a link of a chain. Containers in containers are, only if very deep."""
        nests = slot.name == "*" and slot.holder in _CONTAINERS
        return not nests or len([*islice(self.ancestry(earlier), _CHAIN_DEPTH)]) == _CHAIN_DEPTH

    def ancestry(self, slot: int) -> Iterator[int]:
        """The slot, its parent, and so on to its root."""
        while slot >= 0:
            yield slot
            slot = self.slots[slot].parent


def _outnumbers(reach: Reachability, edge: Edge) -> bool:
    """One name holds one object. So a crowd that is larger than its holder is a chain, with its links folded away."""
    nodes = reach.links.nodes
    return nodes[edge.target].members > nodes[reach.links.owner(edge.source)].members


class Occupancy:
    """What is in each slot in one capture."""

    def __init__(self, reach: Reachability) -> None:
        self.reach = reach
        self.slot_of: dict[int, int] = {}
        self.members: dict[int, list[int]] = {}
        self.weights: dict[int, Tally] = {}

    def population(self, slot: int) -> int:
        return population(self.reach.links.nodes, self.members.get(slot, ()))
