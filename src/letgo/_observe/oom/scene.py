"""The calls that were under way when a request failed, joined to their source and to their variables on the heap."""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

from letgo._graph.reachability import Reachability
from letgo._graph.tally import PoolSelection, tally_of
from letgo._model.graph import ROOT_ROLES, Edge
from letgo._model.job_state import Call, OomEvent
from letgo._model.observation import Observation
from letgo._model.places import library_of
from letgo._model.report import Culprit
from letgo._model.stacks import is_plumbing
from letgo._observe.heap.sites import Site, cause_of, observe_site
from letgo._tracing.graph_flow import is_backward
from letgo._tracing.liveness import Scope, Source, Step
from letgo._tracing.syntax import Loop, Outline, loops_around, names_called

_MODULE_CALLS = ("Module._wrapped_call_impl", "Module._call_impl")


@dataclass(frozen=True, eq=False)
class Running:
    """One call. `scope` and `step` are None where its source is not read, as PyTorch's own is not."""

    call: Call
    scope: Scope | None
    step: Step | None
    nodes: tuple[int, ...]  # of the frames that stand at its line
    variables: dict[str, Edge]
    in_model: bool  # a torch module's forward pass made it

    @property
    def is_users(self) -> bool:
        return not library_of(self.call.file) and not is_plumbing(self.call.file)

    @property
    def passes_on(self) -> bool:
        """Whether it is taken to return what it calls for, as PyTorch's wrappers and comprehensions do."""
        name = self.call.function.rpartition(".")[2]
        is_torch = is_plumbing(self.call.file) and library_of(self.call.file) != "python"
        return is_torch or name in ("<listcomp>", "<dictcomp>", "<genexpr>")

    @cached_property
    def loops(self) -> list[Loop]:
        """Those that it is in, innermost first."""
        return loops_around(self.scope.node, self.call.line) if self.scope else []

    def culprit(self, line: int, caller: bool = False) -> Culprit:
        return Culprit(self.call.file, line, self.call.function, "inferred", caller=caller)


class Scene:
    def __init__(self, reach: Reachability, oom_event: OomEvent, read_source: Callable[[str], str]) -> None:
        self.reach, self.links, self.nodes, self.oom_event = reach, reach.links, reach.links.nodes, oom_event
        self._source = cache(lambda file: Source("" if is_plumbing(file) else read_source(file)))
        self.outline = cache(self._outline)
        self.stack = self._stack()  # innermost first
        self.buffers = {
            at
            for at in self.links.having("buffer")
            if self.nodes[at].label.name == oom_event.device and at in reach.parent
        }

    def bytes_of(self, nodes: Iterable[int]) -> int:
        return sum(self.nodes[at].size for at in self.buffers.intersection(nodes))

    @cached_property
    def weights(self) -> Counter[int]:
        """For each node, the bytes whose best path runs through it."""
        found = Counter({at: self.nodes[at].size for at in self.buffers})
        for node, edge in reversed(self.reach.parent.items()):
            if edge is not None and node in found:
                found[edge.source] += found[node]
        return found

    @cached_property
    def users_files(self) -> set[str]:
        """Those with a running call, or with a module, class or function on the heap."""
        files = {frame.call.file for frame in self.stack} | {like.label.file for like, _, _ in self.links.alike}
        return {file for file in files if file and not library_of(file) and not is_plumbing(file)}

    @property
    def has_source(self) -> bool:
        """Whether the program's own could be read, as it was when it ran."""
        return all(frame.scope for frame in self.stack if frame.call.function == "<module>") and any(
            frame.step and frame.is_users for frame in self.stack
        )

    @cached_property
    def only_infers(self) -> bool:
        """Whether it has no optimizer and no gradient, and names no backward pass. Then no graph is needed."""
        trains = any(like.label.module.startswith("torch.optim") for like, _, _ in self.links.alike)
        if self.oom_event.step or trains or not self.has_source or any(edge.is_gradient for edge in self.links.edges):
            return False
        code: list[ast.AST] = [self.outline(file).tree for file in self.users_files]
        code += (frame.scope.node for frame in self.stack if frame.scope)
        running = (frame.call.function.rpartition(".")[2] for frame in self.stack)
        return not any(map(is_backward, {*running, *names_called(code)}))

    @cached_property
    def roots(self) -> list[int]:
        return self.links.having(*ROOT_ROLES)

    def reached(self, starts: Iterable[int], follows: Callable[[Edge], bool]) -> set[int]:
        queue = list(starts)
        found = set(queue)
        for node in queue:
            for edge in self.links.outgoing[node]:
                if edge.target not in found and follows(edge):
                    found.add(edge.target)
                    queue.append(edge.target)
        return found

    def parts(self, node: int) -> Iterator[Edge]:
        """Its references, with those of its __dict__ and its cells."""
        for at in self.reached([node], lambda edge: edge.via == "plumbing"):
            yield from (edge for edge in self.links.outgoing[at] if edge.via != "plumbing")

    def globals_of(self, file: str) -> dict[str, Edge]:
        modules = (at for at in self.links.having("module") if self.nodes[at].label.file == file)
        return {edge.name: edge for at in modules for edge in self.parts(at) if edge.via == "global"}

    def observe(self, cut: Collection[Edge], held: Collection[int], grows: bool) -> Observation | None:
        """`held` by these references, whatever other paths there are to it. None if they lead to none of it."""
        inside = self.reached((edge.target for edge in cut), self._stays_in_data)
        inside = self._leading_to(held, inside)
        others = {edge for at in inside for edge in self.links.incoming[at] if edge.source not in inside}
        reach = Reachability(self.links, without=others.difference(cut))
        entries = [edge.target for edge in cut if reach.parent.get(edge.target) == edge]
        beneath = reach.beneath(set(entries), [at for at in held if at in reach.parent])
        buffers = [at for entry in entries for at in beneath.get(entry, ())]
        if not buffers:
            return None
        pools = PoolSelection(self.oom_event.device, tuple(tally_of(self.nodes, buffers)))
        seen = observe_site(Site(reach, entries, buffers), cause_of(reach, entries[-1]), pools, grows)
        assert seen.cut
        # The calls under way have it as an argument, and are about to end.
        lasting = tuple(path for path in seen.cut.other_paths if path[0].holder.label.role != "running")
        return replace(seen, cut=replace(seen.cut, other_paths=lasting))

    def _stays_in_data(self, edge: Edge) -> bool:
        """Classes, functions and callers' frames lead to modules, and so to everything."""
        role = self.nodes[edge.target].label.role
        return role not in (*ROOT_ROLES, "class") and edge.name not in ("__globals__", "f_back", "<function>")

    def _leading_to(self, held: Collection[int], within: set[int]) -> set[int]:
        queue = [at for at in held if at in within]
        found = set(queue)
        for node in queue:
            sources = ({edge.source for edge in self.links.incoming[node]} & within) - found
            found |= sources
            queue += sources
        return found

    def _outline(self, file: str) -> Outline:
        top = self._source(file).scope_of("<module>", 1)
        return Outline(top.node if top and isinstance(top.node, ast.Module) else ast.Module([], []))

    def _stack(self) -> list[Running]:
        frames = defaultdict(list)
        for at in self.links.having("running"):
            label = self.nodes[at].label
            frames[label.name, label.file, label.line].append(at)
        found, in_model = [], False
        for call in reversed(self.oom_event.calls):
            in_model |= call.function in _MODULE_CALLS
            # Inside a library's model there is nothing for the user to change.
            is_read = not (in_model and library_of(call.file))
            scope = self._source(call.file).scope_of(call.function, call.line) if is_read else None
            nodes = tuple(frames[call.function, call.file, call.line])
            if call.function == "<module>":
                variables = self.globals_of(call.file)
            else:
                variables = {edge.name: edge for at in nodes[:1] for edge in self.parts(at) if edge.via == "local"}
            found.append(Running(call, scope, scope.step_at(call.line) if scope else None, nodes, variables, in_model))
        return found[::-1]
