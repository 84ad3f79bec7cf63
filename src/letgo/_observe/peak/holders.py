"""Gives each buffer a holder and a category: from a heap that had it, or one like it, or else from its lifetime."""

import re
from collections import Counter
from functools import cached_property

from letgo._model.history import Frame
from letgo._model.lifetimes import ADOPTED, ALIVE, BORN_IN_BACKWARD, SAVED, SAVES, Buffer
from letgo._model.peak import Category
from letgo._model.stacks import is_plumbing
from letgo._model.waste import NOWHERE, Claim
from letgo._observe.peak.heap import Heap, Name
from letgo._observe.peak.scene import Scene

_STATE = ("parameters", "gradients", "optimizer")
_USES_CUBLAS = re.compile(r"(mm|linear|matmul|mv|einsum|attention|dot|lstm|gru|rnn|conv|Compiled|solve)", re.IGNORECASE)


class Holders:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._places = scene, scene.places
        self._claims: dict[int, Claim] = {}
        self._modules: dict[int, str] = {}

    def at(self, moment: int) -> tuple[tuple[Claim, int], ...]:
        sizes = Counter[Claim]()
        for number in self._scene.replay.alive(moment):
            sizes[self.claim(number)] += self._scene.buffers[number].size
        return tuple(sizes.most_common())

    def claim(self, number: int) -> Claim:
        if number not in self._claims:
            self._claims[number] = self._claim(number)
        return self._claims[number]

    def is_users(self, claim: Claim) -> bool:
        return claim.kind == "variable" and claim.place == NOWHERE

    def module_of(self, site: int) -> str:
        """The innermost module in whose call this site is, of those that a heap shows."""
        call = self._places.module_call[site]
        if call and call not in self._modules:
            address, outer = self._places.sites[call].module, self._places.sites[call].parent
            paths = (
                heap.module_path(heap.addresses[address]) for heap in self._scene.heaps if address in heap.addresses
            )
            self._modules[call] = next(paths, "") or self.module_of(outer)
        return self._modules.get(call, "")

    def _claim(self, number: int) -> Claim:
        scene, places, buffer = self._scene, self._places, self._scene.buffers[number]
        in_backward = buffer.flags & BORN_IN_BACKWARD and places.backward[buffer.died_at]
        is_brief = bool(in_backward) or scene.is_within_line(number, scene.lines)
        named = self._sighted.get(buffer.born) or (None if is_brief else self._by_origin.get(buffer.origin))
        if named and (named.category in _STATE or self.is_users(named)):
            return named
        line = places.statement(places.line[buffer.born_at])
        if buffer.flags & SAVED and not buffer.flags & ADOPTED:
            module = self.module_of(buffer.saved_at)
            saver = places.statement(places.line[buffer.saved_at])
            return Claim("saved", "activations", module) if module else Claim("saved", "activations", "", saver)
        if is_brief or (buffer.died != ALIVE and not named and scene.is_within_line(number, scene.own_lines)):
            return Claim("temporary", "temporaries", places.work(buffer.born_at), line)
        if named:
            return named
        is_unused = not buffer.uses and buffer.died == ALIVE and buffer.device != "cpu"
        if is_unused and _USES_CUBLAS.search(places.work(buffer.born_at)):
            return Claim("workspace", "other")
        if not buffer.born_at:
            return Claim("unknown", "unknown")
        category = "gradients" if buffer.flags & BORN_IN_BACKWARD else self._category(buffer)
        return Claim("made", category, places.work(buffer.born_at), line)

    @cached_property
    def _sighted(self) -> dict[int, Claim]:
        """By birth."""
        found: dict[int, Claim] = {}
        for heap in self._scene.heaps:
            for born, node in heap.buffers.items():
                number = self._scene.replay.numbers.get(born)
                if number is not None and born not in found:
                    claim = self._read(heap, node, self._scene.buffers[number])
                    found |= {born: claim} if claim else {}
        return found

    @cached_property
    def _by_origin(self) -> dict[tuple[int, int], Claim]:
        buffers, numbers = self._scene.buffers, self._scene.replay.numbers
        found = {buffers[numbers[born]].origin: claim for born, claim in reversed(self._sighted.items())}
        return {origin: claim for origin, claim in found.items() if origin[0]}

    def _read(self, heap: Heap, node: int, buffer: Buffer) -> Claim | None:
        if (parameter := heap.parameter_of(node)) is not None:
            return self._of_model(heap, parameter, "parameters")
        if (parameter := heap.graded_by(node)) is not None:
            return self._of_model(heap, parameter, "gradients")
        name = heap.names.get(node)
        if name is None:
            return None
        head, state, _ = name.expression.partition(".state[*]")
        if state and self._is_optimizers(heap, node):
            return Claim("variable", "optimizer", f"{head}.state", self._owner(name))
        if is_plumbing(name.variable.frame.file) and name.variable.frame.function != "<module>":
            return None  # an argument on its way through PyTorch
        return Claim("variable", self._category(buffer), _without_items(name.expression), self._owner(name))

    def _of_model(self, heap: Heap, parameter: int, category: Category) -> Claim:
        model = heap.outermost_module(parameter)
        name = heap.names.get(model)
        if name is None:
            return Claim("variable", category, heap.nodes[model].label.type)
        return Claim("variable", category, _without_items(name.expression), self._owner(name))

    def _owner(self, name: Name) -> Frame:
        frame = name.variable.frame
        return NOWHERE if self._places.is_own(frame.file) else frame._replace(line=0)

    def _is_optimizers(self, heap: Heap, node: int) -> bool:
        holders = (edge.source for edge in heap.path_to(node) if edge.name == "state")
        return any(edge.name == "param_groups" for at in holders for edge in heap.index.outgoing[at])

    def _category(self, buffer: Buffer) -> Category:
        site = buffer.born_at
        if self._places.optimizer[site] and not self._places.module_call[site]:
            return "optimizer"
        is_computed = self._places.module_call[site] or self._places.sites[site].flags & SAVES
        return "activations" if is_computed else "other"


def _without_items(expression: str) -> str:
    return re.sub(r"(\[\*\])+$", "", expression)
