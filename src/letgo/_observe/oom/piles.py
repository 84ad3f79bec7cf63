"""What a loop that is still running has piled up: a container, a tensor that it extends, or a sum of graphs.

One capture shows no growth, so the evidence is a statement that adds to the holder in each turn.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from letgo._graph.tally import population
from letgo._judge import policy
from letgo._model.capture import Capture
from letgo._model.graph import REGISTRY, Edge
from letgo._model.job_state import AT_STEP
from letgo._model.observation import Observation
from letgo._model.places import library_of
from letgo._model.report import Culprit
from letgo._observe.oom.graphs import fate_of_variable
from letgo._observe.oom.scene import Running, Scene
from letgo._tracing import syntax
from letgo._tracing.accumulation import Addition, Variable, additions_in, is_consumed, joins
from letgo._tracing.graph_flow import Fate

_ENTRIES = ("item", "value", "member")
_NAMED = ("local", "global", "attribute", "closure")
_MODULE_CONTAINERS = frozenset({"ModuleDict", "ModuleList", "ParameterDict", "ParameterList"})
_MODEL_PARTS = frozenset({"parameters", "named_parameters", "state_dict", "modules", "named_modules", "children"})
_MAX_NESTING = 2  # of containers between a name and its pile: `predictions[loader][batch]`
_MAX_CANDIDATES = 48


class Pile(NamedTuple):
    seen: Observation
    buffers: set[int]


@dataclass
class _Candidate:
    """All that goes by one name, in one function or in the instances of one class."""

    named: Edge
    is_tensor: bool
    holders: list[int] = field(default_factory=list)  # the containers or tensors
    cut: list[Edge] = field(default_factory=list)
    size: int = 0

    @property
    def variable(self) -> Variable:
        return Variable(self.named.name, self.named.via == "attribute")


def find_piles(scene: Scene, earlier: Sequence[Capture]) -> tuple[list[Pile], set[int]]:
    """Also gives the buffers of those that the loop needs as it goes, which are no piles."""
    search, piles, claimed = _Search(scene, earlier), [], set[int]()
    for candidate in search.candidates():
        buffers = search.buffers_of(candidate) - claimed
        if scene.bytes_of(buffers) < search.least or not (culprits := search.lines_that_add(candidate)):
            continue
        if seen := scene.observe(candidate.cut, buffers, grows=True):
            piles.append(Pile(replace(seen, culprits=search.with_caller(culprits, seen)), buffers))
            claimed |= buffers
    is_large = scene.bytes_of(claimed) >= policy.MIN_PILE_SHARE * scene.bytes_of(scene.buffers)
    return piles if is_large else [], search.in_use - claimed


class _Search:
    def __init__(self, scene: Scene, earlier: Sequence[Capture]) -> None:
        self._scene, self._links, self._nodes, self._earlier = scene, scene.links, scene.nodes, earlier
        self.least = max(1, policy.MIN_PILE_SHARE * policy.MIN_BLAMED_SHARE * scene.bytes_of(scene.buffers))
        self._looping = [frame for frame in scene.stack if frame.loops and not frame.in_model]
        self.in_use: set[int] = set()
        self._ways: dict[Culprit, set[str]] = {}  # the names of the functions that lead to a line

    def candidates(self) -> list[_Candidate]:
        """Largest first."""
        found: dict[object, _Candidate] = {}
        for at in self._scene.reach.parent:
            is_tensor = self._nodes[at].label.role == "array"
            entries = [] if is_tensor else self._entries(at)
            size = self._weigh_tensor(at) if is_tensor else sum(self._scene.weights[e.target] for e in entries)
            if not size or not (is_tensor or self._count(entries) >= policy.MIN_OOM_PILE_ENTRIES):
                continue
            for named, first in self._names(at, _MAX_NESTING):
                key = self._nodes[self._links.owner(named.source)].label, named.kind, is_tensor
                candidate = found.setdefault(key, _Candidate(named, is_tensor))
                candidate.holders.append(at)
                candidate.cut += [first] if is_tensor else entries
                candidate.size += size
        large = [each for each in found.values() if each.size >= self.least and not self._is_models_local(each.named)]
        return sorted(large, key=lambda each: (each.is_tensor, -each.size))[:_MAX_CANDIDATES]

    def buffers_of(self, candidate: _Candidate) -> set[int]:
        scene, starts = self._scene, [edge.target for edge in candidate.cut]
        if candidate.is_tensor:  # without the parameters, which a graph leads to
            within = scene.reached(starts, lambda e: e.via in ("native", "storage", "chain") and not self._is_leaf(e))
        else:
            within = scene.reached(starts, lambda edge: scene.reach.parent.get(edge.target) is edge)
        return within & scene.buffers

    def lines_that_add(self, candidate: _Candidate) -> list[Culprit]:
        if self._has_stopped(candidate):
            return []
        owner = self._nodes[self._links.owner(candidate.named.source)].label
        for frame in self._scene.stack:
            is_local = frame.variables.get(candidate.named.name) is candidate.named
            if frame.scope and not frame.in_model and (is_local or candidate.named.via != "local"):
                found = (
                    each
                    for each in self._additions(frame.scope.node, candidate)
                    if self._repeats(each, frame, candidate)
                )
                if addition := next(found, None):
                    if not self._is_in_use(frame, addition, candidate):
                        return [frame.culprit(addition.statement.lineno)]
                    self.in_use |= self.buffers_of(candidate)
                    return []
        if candidate.named.via == "local":
            return []
        files = dict.fromkeys([owner.file, *(frame.call.file for frame in self._scene.stack if frame.is_users)])
        lines = (line for file in files for line in self._called_additions(file, candidate))
        return sorted(lines, key=lambda line: not line.function.startswith(f"{owner.name}."))[:1]

    def with_caller(self, culprits: list[Culprit], seen: Observation) -> tuple[Culprit, ...]:
        """For a library's line, also the user's that leads to it: by the names of calls, or by the holder's."""
        users = [frame for frame in self._scene.stack if frame.is_users and frame.scope]
        if not library_of(culprits[0].file) or not users:
            return tuple(culprits)
        way = self._ways.get(culprits[0], set())
        root = seen.cut.path[0].name if seen.cut and seen.cut.path else ""
        ranked = []
        for frame in users:
            statements = syntax.statements_in(frame.scope.node) if frame.scope else ()
            for call in (node for one in statements for part in syntax.header(one) for node in ast.walk(part)):
                if isinstance(call, ast.Call) and syntax.name_of(syntax.base_of(call)) == root:
                    repeats = any(syntax.spans(loop, call.lineno) for loop in frame.loops)
                    if (leads := syntax.called(call) in way) or repeats:
                        ranked.append(((not leads, not repeats), frame, call.lineno))
        if ranked and not any(one.call.function == culprits[0].function for one in self._scene.stack):
            _, frame, line = min(ranked, key=lambda each: each[0])
            return *culprits, frame.culprit(line, caller=True)
        return *culprits, users[0].culprit(users[0].call.line, caller=True)

    # The heap.

    def _entries(self, node: int) -> list[Edge]:
        if self._nodes[node].label.type in _MODULE_CONTAINERS:
            edges = [edge for edge in self._scene.parts(node) if self._nodes[edge.source].flags & REGISTRY]
        else:
            edges = [edge for edge in self._links.outgoing[node] if edge.via in _ENTRIES]
        return [edge for edge in edges if self._scene.weights[edge.target]]

    def _count(self, entries: Sequence[Edge]) -> int:
        return population(self._nodes, {edge.target for edge in entries})

    def _weigh_tensor(self, node: int) -> int:
        """A sum's graph is as large as all that is saved, for all that can be told without walking it."""
        edges = self._links.outgoing[node]
        own = self._scene.bytes_of(edge.target for edge in edges)
        is_sum = any(self._nodes[edge.target].label.type.startswith(("AddBackward", "CatBackward")) for edge in edges)
        return own + is_sum * int(self.least + 1) if own >= self.least or is_sum else 0

    def _is_leaf(self, edge: Edge) -> bool:
        return "AccumulateGrad" in self._nodes[edge.source].label.type or self._is_parameter(edge.target)

    def _is_parameter(self, node: int) -> bool:
        return any(self._nodes[edge.source].flags & REGISTRY for edge in self._links.incoming[node])

    def _names(self, node: int, depth: int) -> Iterator[tuple[Edge, Edge]]:
        """Each named reference that leads to it through containers, with the last reference on that way."""
        for edge in self._links.incoming[node]:
            if edge.via in _NAMED and edge.source in self._scene.reach.parent:
                yield edge, edge
            elif edge.via in _ENTRIES and depth:
                yield from ((named, edge) for named, _ in self._names(edge.source, depth - 1))

    def _is_models_local(self, named: Edge) -> bool:
        outside = (frame for frame in self._scene.stack if not frame.in_model)
        return named.via == "local" and not any(frame.variables.get(named.name) is named for frame in outside)

    def _lengths(self, candidate: _Candidate, capture: Capture) -> list[tuple[int, int]]:
        """Then and now, for each of its containers that the capture has."""
        parts = self._scene.reached(candidate.holders, lambda edge: edge.via == "plumbing")
        tables = {edge.source for edge in candidate.cut} & parts
        now = {(self._nodes[at].address, self._nodes[at].label): self._nodes[at].size for at in tables}
        return [(n.size, now[n.address, n.label]) for n in capture.graph.nodes if (n.address, n.label) in now]

    def _has_stopped(self, candidate: _Candidate) -> bool:
        """Whether it is at its bound, or no longer than it was a step or more ago."""
        if candidate.is_tensor:
            return False
        if all(0 < self._nodes[at].bound <= self._count(self._entries(at)) + 1 for at in candidate.holders):
            return True
        steps = [one for one in self._earlier if one.reason == AT_STEP and (one.step or 0) < self._scene.oom_event.step]
        lengths = [self._lengths(candidate, capture) for capture in steps[-policy.INTERVALS :]]
        return bool(lengths) and all(pairs and all(0 < now <= then for then, now in pairs) for pairs in lengths)

    def _has_grown(self, candidate: _Candidate) -> bool:
        return any(then < now for capture in self._earlier for then, now in self._lengths(candidate, capture))

    # The source.

    def _additions(self, scope: ast.AST, candidate: _Candidate) -> Iterator[Addition]:
        has_graph = any(edge.name == "grad_fn" for at in candidate.holders for edge in self._links.outgoing[at])
        kinds = ("join", *["sum"] * has_graph) if candidate.is_tensor else ("entry", "sum")
        return (addition for addition in additions_in(scope, candidate.variable) if addition.kind in kinds)

    def _repeats(self, addition: Addition, frame: Running, candidate: _Candidate) -> bool:
        """Whether it is in a loop that this frame is in, or in one whose results the frame is concatenating."""
        assert frame.scope
        line, variable = addition.statement.lineno, candidate.variable
        loop = next((loop for loop in frame.loops if syntax.spans(loop, line)), None)
        if frame.step and joins(frame.step.statement, variable) and not candidate.is_tensor:
            loop = next(iter(syntax.loops_around(frame.scope.node, line)), None)
        if loop is None or self._builds_model(frame, loop, addition, candidate):
            return False
        adding = {each.statement for each in additions_in(loop, variable)}
        assignments = (one for one in loop.body if isinstance(one, ast.Assign) and one not in adding)
        return not any(variable.is_at(target) for one in assignments for target in one.targets)

    def _builds_model(self, frame: Running, loop: syntax.Loop, addition: Addition, candidate: _Candidate) -> bool:
        """Whether the loop goes over the parts of one model, to make, load, copy or run them."""
        scene = self._scene
        if any(one.call.function.endswith("__init__") for one in scene.stack[scene.stack.index(frame) :]):
            return True
        if isinstance(loop, ast.For):
            turning = (frame.variables.get(syntax.name_of(node)) for node in ast.walk(loop.target))
            is_part = any(edge and self._is_parameter(edge.target) for edge in turning)
            if is_part or syntax.names_called([loop.iter]) & _MODEL_PARTS:
                return True
        if not frame.is_users and candidate.named.via == "local" and isinstance(addition.statement, ast.Assign):
            return not candidate.is_tensor  # libraries gather weights in dicts, and results in lists
        if scene.oom_event.step or not any(self._is_module(edge.target) for edge in candidate.cut):
            return False
        # A layer is only made and kept; a model that is kept has been run first.
        kept = {node.id for node in syntax.loads([addition.statement]) if isinstance(node, ast.Name)}
        made = {syntax.name_of(t) for one in syntax.statements_in(loop) for t in getattr(one, "targets", ())}
        others = (
            part for one in syntax.statements_in(loop) if one is not addition.statement for part in syntax.header(one)
        )
        return not kept & made & set(map(syntax.name_of, syntax.loads(others)))

    def _is_module(self, node: int) -> bool:
        return any(self._nodes[edge.source].flags & REGISTRY for edge in self._scene.parts(node))

    def _is_in_use(self, frame: Running, addition: Addition, candidate: _Candidate) -> bool:
        """Whether it is the loop's working state, like a sampler's image, or waits for a backward pass."""
        name = candidate.named.name
        if frame.variables.get(name) is candidate.named and Fate.WALKED in fate_of_variable(self._scene, frame, name):
            return True
        loop = next((loop for loop in frame.loops if syntax.spans(loop, addition.statement.lineno)), None)
        return candidate.is_tensor and loop is not None and self._feeds_back(loop, addition, candidate)

    def _feeds_back(self, loop: syntax.Loop, addition: Addition, candidate: _Candidate) -> bool:
        """Whether what is added is computed from the holder itself."""
        sources, statements = {addition.statement}, list(syntax.statements_in(loop))
        for _ in statements:
            read = set(map(syntax.name_of, syntax.loads(part for one in sources for part in syntax.header(one))))
            read.discard(candidate.named.name)
            targets = ((one, node) for one in statements for t in getattr(one, "targets", ()) for node in ast.walk(t))
            more = {one for one, node in targets if syntax.name_of(node) in read} - sources
            if not more:
                break
            sources |= more
        return is_consumed(ast.Module(list(sources), []), candidate.variable)

    def _called_additions(self, file: str, candidate: _Candidate) -> Iterator[Culprit]:
        """In functions that a running loop calls, or that are called from where no source shows, as hooks are."""
        scene = self._scene
        outlines = [scene.outline(each) for each in {file, *(frame.call.file for frame in scene.stack if frame.scope)}]
        users = syntax.names_called(scene.outline(frame.call.file).tree for frame in scene.stack if frame.is_users)
        repeated = syntax.names_called(frame.loops[-1] for frame in self._looping)
        gathered = any(frame.step and joins(frame.step.statement, candidate.variable) for frame in scene.stack)
        for name, function in scene.outline(file).functions:
            addition = next(self._additions(function, candidate), None)
            if addition is None or function.name == "__init__":
                continue
            # A cache of keys and values hands back all that it has.
            returns = ast.Module([one for one in syntax.statements_in(function) if isinstance(one, ast.Return)], [])
            hands_back = addition.kind == "join" or function.name in ("forward", "update")
            if hands_back and is_consumed(returns, candidate.variable):
                self.in_use |= self.buffers_of(candidate)
                continue
            way = syntax.leading_to([function.name], outlines)
            is_many = candidate.is_tensor or self._count(candidate.cut) >= policy.MIN_CALLBACK_ENTRIES
            is_unseen = is_many and not way & users and ("__init__" not in way or self._has_grown(candidate))
            if way & repeated - {"__init__"} or (is_unseen and (self._looping or gathered)):
                line = Culprit(file, addition.statement.lineno, name, "inferred")
                self._ways[line] = way
                yield line
