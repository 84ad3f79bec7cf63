"""Reads one sighting's heap: which variables hold a buffer, and what the program calls each object."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from letgo._graph.index import GraphIndex
from letgo._model.graph import OWN, REGISTRY, ROOT_ROLES, Edge
from letgo._model.history import Frame
from letgo._model.lifetimes import Sighting
from letgo._model.names import is_hidden
from letgo._model.stacks import is_plumbing

_MAX_UPSTREAM = 3000  # objects between a buffer and its variables
_MAX_NAMED_KEYS = 8  # a dict with more tensors is a table, and its keys are data
_BARRIERS = frozenset({"module", "running", "class", "function", "namespace"})
_VARIABLES = frozenset({"global", "local", "closure"})


class Variable(NamedTuple):
    name: str
    frame: Frame  # for a global, the module's top level; its line is 0 if that has finished
    edge: Edge


class Name(NamedTuple):
    variable: Variable
    expression: str
    edge: Edge  # the last one of the path


class Heap:
    def __init__(self, sighting: Sighting, is_own: Callable[[str], bool]) -> None:
        self.clock, self.index, self._is_own = sighting.clock, GraphIndex(sighting.graph), is_own
        self.nodes = self.index.nodes
        self._frame_roles = ("running", "frame") if sighting.unwound else ("running",)
        found = {(self.nodes[at].label.name, self.nodes[at].address): at for at in self.index.having("buffer")}
        # By birth, the node of each buffer that the heap leads to.
        self.buffers = {b.born: found[b.device, b.address] for b in sighting.buffers if (b.device, b.address) in found}
        self._births = {node: born for born, node in self.buffers.items()}

    def variables_holding(self, node: int, through_autograd: bool) -> tuple[set[Variable], list[Edge]] | None:
        """With the references from autograd that were passed over. None if something else holds it too."""
        variables, passed, seen, queue = set(), [], {node}, [node]
        for at in queue:
            for edge in self.index.incoming[at]:
                role = self.nodes[edge.source].label.role
                if edge in self._variables:
                    variables.add(self._variables[edge])
                elif role == "autograd" and not through_autograd:
                    passed.append(edge)
                elif role in ROOT_ROLES or len(queue) > _MAX_UPSTREAM:
                    return None
                elif edge.source not in seen:
                    seen.add(edge.source)
                    queue.append(edge.source)
        return variables, passed

    def variable(self, edge: Edge) -> Variable | None:
        return self._variables.get(edge)

    def variables_of(self, node: int) -> list[Variable]:
        return [self._variables[edge] for edge in self.index.incoming[node] if edge in self._variables]

    def births_under(self, node: int) -> list[int]:
        """Of the buffers that it leads to."""
        seen, queue = {node}, [node]
        for at in queue:
            for edge in self.index.outgoing[at]:
                if edge.target not in seen and self.nodes[edge.target].label.role not in (*_BARRIERS, "autograd"):
                    seen.add(edge.target)
                    queue.append(edge.target)
        return [self._births[at] for at in queue if at in self._births]

    def is_module(self, node: int) -> bool:
        """Whether it is an nn.Module."""
        parts = [edge.target for edge in self.index.outgoing[node] if edge.via == "plumbing"]
        parts += [edge.target for part in parts for edge in self.index.outgoing[part] if edge.via == "plumbing"]
        return any(self.nodes[part].flags & REGISTRY for part in parts)

    def arrays_of(self, buffer: int) -> list[int]:
        return [edge.source for edge in self.index.incoming[buffer] if self.nodes[edge.source].label.role == "array"]

    def parameter_of(self, buffer: int) -> int | None:
        """The tensor that a module has registered on this buffer, as a parameter or a buffer of its own."""
        return next((at for at in self.arrays_of(buffer) if self._is_parameter(at)), None)

    def graded_by(self, buffer: int) -> int | None:
        """The tensor whose gradient this is."""
        edges = (edge for at in self.arrays_of(buffer) for edge in self.index.incoming[at])
        return next((edge.source for edge in edges if edge.via == "native" and edge.name == "grad"), None)

    def outermost_module(self, node: int) -> int:
        seen = {node}
        while (parent := self._registrar(node)) is not None and parent not in seen:
            seen.add(node := parent)
        return node

    def module_path(self, node: int) -> str:
        """`model.layers[*].mlp`"""
        parts, seen = [], {node}
        while (edge := self._registration(node)) and (parent := self.index.owner(edge.source)) not in seen:
            parts.append(self.word(edge))
            seen.add(node := parent)
        name = self.names.get(node)
        return (name.expression if name else self.nodes[node].label.type) + "".join(reversed(parts))

    def word(self, edge: Edge) -> str:
        """The part of an expression that follows this reference; "" for one that Python cannot write."""
        if edge.via in ("attribute", "field") or edge.name == "grad":
            return f".{edge.name}" if edge.name.isidentifier() else "[*]"
        if edge.via == "value" and edge.name.isidentifier() and not is_hidden(edge.name):
            return f'["{edge.name}"]' if len(self.index.outgoing[edge.source]) <= _MAX_NAMED_KEYS else "[*]"
        return "[*]" if edge.via in ("item", "value", "key", "member") else ""

    def path_to(self, node: int) -> list[Edge]:
        path: list[Edge] = []
        while (name := self.names.get(node)) is not None:
            path.append(name.edge)
            if name.edge == name.variable.edge:
                break
            node = name.edge.source
        return path[::-1]

    @cached_property
    def addresses(self) -> dict[int, int]:
        return {self.nodes[at].address: at for at in self.index.having("object")}

    @cached_property
    def names(self) -> dict[int, Name]:
        """The shortest expression for each object, from the user's variables if there is one. None goes by autograd."""
        names: dict[int, Name] = {}
        ranks: dict[tuple[bool, ...], list[Variable]] = {}
        for variable in self._variables.values():
            file = variable.frame.file
            ranks.setdefault((is_plumbing(file), not self._is_own(file), variable.name == "self"), []).append(variable)
        for rank in sorted(ranks):
            self._spread(names, ((one.edge.target, Name(one, one.name, one.edge)) for one in ranks[rank]))
        return names

    def _spread(self, names: dict[int, Name], starts: Iterable[tuple[int, Name]]) -> None:
        queue = list(starts)
        for node, name in queue:
            role = self.nodes[node].label.role
            if node in names or role in _BARRIERS or role == "autograd" or self.nodes[node].label.type == "frame":
                continue
            names[node] = name
            parts = list(self.index.outgoing[node])
            for edge in parts:  # an object's dicts are part of it, so they add no distance
                if edge.via == "plumbing" and edge.target not in names:
                    names[edge.target] = name._replace(edge=edge)
                    parts += self.index.outgoing[edge.target]
            # An object that is also a mapping reads better by its attributes.
            for edge in sorted(parts, key=lambda part: part.via != "attribute"):
                if edge.via not in ("plumbing", "key") and edge.target not in names:
                    queue.append((edge.target, Name(name.variable, name.expression + self.word(edge), edge)))

    @cached_property
    def _variables(self) -> dict[Edge, Variable]:
        frames = [at for at in self.index.having(*self._frame_roles) if not self.nodes[at].flags & OWN]
        labels = [self.nodes[at].label for at in frames]
        tops = {label.file: label.line for label in labels if label.name == "<module>"}
        places = {at: Frame(label.file, label.line, label.name) for at, label in zip(frames, labels, strict=True)}
        for at in self.index.having("module"):
            file = self.nodes[at].label.file or ("<string>" if self.nodes[at].label.name == "__main__" else "")
            places[at] = Frame(file, tops.get(file, 0), "<module>")
        found: dict[Edge, Variable] = {}
        for at, frame in reversed(places.items()):
            found |= {edge: Variable(edge.name, frame, edge) for edge in self._variable_edges(at)}
        return found

    def _variable_edges(self, holder: int) -> Iterator[Edge]:
        for edge in self.index.outgoing[holder]:
            inner = self.index.outgoing[edge.target] if edge.via == "plumbing" else (edge,)
            yield from (one for one in inner if one.via in _VARIABLES and one.name.isidentifier())

    def _registration(self, node: int) -> Edge | None:
        return next((edge for edge in self.index.incoming[node] if self.nodes[edge.source].flags & REGISTRY), None)

    def _registrar(self, node: int) -> int | None:
        edge = self._registration(node)
        return self.index.owner(edge.source) if edge else None

    def _is_parameter(self, array: int) -> bool:
        return self.nodes[array].label.type == "Parameter" or self._registration(array) is not None
