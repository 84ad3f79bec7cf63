"""PyTorch's autograd graph: references that live in C++, to tensors that may have no Python object."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any

from letgo._capture.backends.torch_private import Internals
from letgo._capture.draft import Draft
from letgo._capture.labels import Labeller
from letgo._model.graph import NATIVE_HELD, Label

_TURNS, _TURN_SECONDS = 10, 0.001


class AutogradReader:
    def __init__(self, draft: Draft, internals: Internals, tensor_node: Callable[[Any], int]) -> None:
        self._draft, self._internals, self._tensor_node = draft, internals, tensor_node
        self._labeller = Labeller()
        self._labels: dict[int, Label] = {}
        # By node, and held to the end: a saved tensor is valid only while its autograd node is.
        self._functions = draft.owned_if(internals.is_node)
        self._nodes = dict(zip(map(id, self._functions.values()), self._functions, strict=True))
        self._plain: set[int] = set()  # the ids of types that refer only to other nodes
        self._unpack_hooks: set[int] = set()
        self.pending = list(self._functions)
        self._turns = _TURNS
        self._retains_grad = internals.tensor_type.retains_grad.__get__
        for node, function in self._functions.items():
            draft.labels[node] = self._labels.get(id(type(function))) or self._label(function)
            draft.discount(node)  # the C++ node's hold on its Python object

    def read_tensors(self, tensors: dict[int, Any]) -> None:
        """Link each, by its node, to its base, its gradient and its grad_fn."""
        internals, bases, may_have_grad = self._internals, list(map(self._internals.base_of, tensors.values())), []
        computed: list[Any] = []
        views: list[Any] = []
        for tensor, base in zip(tensors.values(), bases, strict=True):
            leaf = internals.is_leaf(tensor, base)
            if leaf or self._retains_grad(tensor):
                may_have_grad.append(tensor)
            if not leaf:
                (computed if base is None else views).append(tensor)
        grads = self._at_rest(lambda: internals.grads(may_have_grad)) if may_have_grad else {}
        functions = self._at_rest(lambda: internals.grad_fns(computed, views)) if computed or views else {}
        for (node, tensor), base in zip(tensors.items(), bases, strict=True):
            if base is not None:
                self._draft.link(node, self._tensor_node(base), "_base")
            if (grad := grads.get(id(tensor))) is not None:
                self._draft.link(node, self._tensor_node(grad), "grad")
            if (function := functions.get(id(tensor))) is not None:
                self._draft.link(node, self._node_of(function), "grad_fn")

    def _at_rest(self, read: Callable[[], list[tuple[int, Any]] | None]) -> dict[int, Any]:
        """A thread that is clearing a field needs only the GIL to finish, so it is given some turns."""
        while (pairs := read()) is None:
            if not self._turns:
                self._note_race()
                return {}
            self._turns -= 1
            time.sleep(_TURN_SECONDS)
        return dict(pairs)

    def read_pending(self) -> None:
        pending, functions, nodes = self.pending, self._functions, self._nodes
        sources, targets = [], []
        while pending:
            node = pending.pop()
            function = functions[node]
            is_plain = id(type(function)) in self._plain
            if not is_plain and issubclass(type(function), self._internals.context_type):
                self._read_context(node, function)
            else:
                for following, _ in function.next_functions:
                    if following is not None:
                        sources.append(node)
                        targets.append(nodes.get(id(following)) or self._node_of(following))
            if not is_plain:
                self._read_tensors_of(node, function)
        self._draft.link_unseen(sources, targets, "next_functions")

    def _read_tensors_of(self, node: int, function: Any) -> None:
        if type(function) is self._internals.node_type:
            self._draft.link(node, self._tensor_node(function.variable), "variable")
        elif self._internals.can_save(function):
            self._read_saved(node, function)
        elif not issubclass(type(function), self._internals.context_type):
            self._plain.add(id(type(function)))

    def _read_context(self, node: int, context: Any) -> None:
        try:
            inputs = self._internals.context_type.next_functions.__get__(context)
        except RuntimeError:
            return  # it has outlived its node
        for following, _ in inputs:
            if following is not None:
                self._draft.link(node, self._node_of(following), "next_functions")

    def finish(self, tensors: Iterable[tuple[int, Any]]) -> None:
        draft = self._draft
        if any(label.type in ("dict", "OrderedDict") for label in compress(draft.labels, draft.excess)):
            self._read_hooks(tensors)
        self._find_pack_hooks()
        for node in self._functions:
            if not draft.refcounts[node]:
                draft.refcounts[node] = draft.excess[node] = 1
                draft.flags[node] |= NATIVE_HELD

    def _label(self, function: Any) -> Label:
        kind = type(function)
        if id(kind) not in self._labels:
            self._labels[id(kind)] = self._labeller.of_class(kind)._replace(role="autograd")
        return self._labels[id(kind)]

    def _node_of(self, function: Any) -> int:
        node = self._nodes.get(id(function))
        if node is None:
            node = self._nodes[id(function)] = self._draft.add(self._label(function), id(function))
            self._functions[node] = function
            self.pending.append(node)
        return node

    def _read_saved(self, node: int, function: Any) -> None:
        draft, saved = self._draft, self._internals.saved(function)
        if saved is None:
            self._note_race()
        for name, data, unpack in saved or ():
            is_tensor = issubclass(type(data), self._internals.tensor_type)
            target = self._tensor_node(data) if is_tensor else draft.walked.get(id(data))
            if target is not None:
                draft.link(node, target, name if unpack is None else f"{name} (packed)")
            if unpack is not None and (hook := draft.walked.get(id(unpack))) is not None:
                draft.link(node, hook, "unpack_hook")
                self._unpack_hooks.add(hook)

    def _read_hooks(self, tensors: Iterable[tuple[int, Any]]) -> None:
        draft, internals = self._draft, self._internals
        for node, function in self._functions.items():
            for address in (
                () if issubclass(type(function), internals.context_type) else internals.hook_tables(function)
            ):
                table = draft.walked.get(address)
                if table is not None and draft.excess[table]:
                    draft.link(node, table, "hooks")
        for node, tensor in tensors:
            for hooks in internals.tensor_hooks(tensor):
                table = draft.walked.get(id(hooks))
                while table is not None and draft.excess[table]:
                    draft.link(node, table, "hooks")

    def _find_pack_hooks(self) -> None:
        """torch shows a saved tensor's unpack hook only. Its pack hook is the C-held closure over the same cells."""
        if not self._unpack_hooks:
            return
        draft, parts = self._draft, defaultdict(list)
        for edge in draft.edges:
            if edge.via == "plumbing":
                parts[edge.source].append(edge.target)
        by_cell = {cell: hook for hook in self._unpack_hooks for closure in parts[hook] for cell in parts[closure]}
        for node, extra in enumerate(draft.excess):
            if extra and draft.labels[node].role == "function":
                cells = (cell for closure in parts[node] for cell in parts[closure] if cell in by_cell)
                unpack = next((by_cell[cell] for cell in cells), node)
                for _ in range(extra if unpack != node else 0):
                    draft.link(unpack, node, "pack_hook")

    def _note_race(self) -> None:
        message = "A backward(), zero_grad() or detach_() was under way, so some of autograd's tensors were not read."
        self._draft.limit("autograd_busy", message)
