"""Finds references that hold buffers after their last use, and replays letting go of them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from letgo._judge import policy
from letgo._model.graph import REGISTRY, Edge
from letgo._model.history import Frame
from letgo._model.lifetimes import ALIVE, IN_CUDA_GRAPH, READ_BY_BACKWARD, SHARED, Buffer
from letgo._model.peak import Edit
from letgo._model.stacks import is_plumbing
from letgo._model.waste import Change, Saving
from letgo._observe.peak.heap import Heap, Variable
from letgo._observe.peak.holders import Holders
from letgo._observe.peak.places import Function, extent
from letgo._observe.peak.scene import Scene
from letgo._tracing.liveness import Release, Scope, Step

_MAX_BUFFERS = 3000  # of one heap, largest first
_PLAIN_CONTAINERS = frozenset({"list", "tuple", "dict", "OrderedDict", "defaultdict", "deque"})
_KERNEL_LAUNCHERS = ("/triton/", "/torch/", "/torchinductor_")


@dataclass(frozen=True)
class _Dead:
    """A variable that the source never reads again, and where it could go."""

    name: str
    function: Function
    scope: Scope = field(compare=False)
    releases: tuple[Release, ...] = field(compare=False)
    lines: tuple[int, ...] = ()  # of the releases
    is_sighted: bool = field(compare=False, default=True)  # it was dead when the heap was captured


def find_held_past_use(scene: Scene, holders: Holders) -> Iterator[Saving]:
    search = _Search(scene, holders)
    for heap in scene.heaps:
        search.read(heap)
    return search.savings()


def has_unseen_readers(scene: Scene, buffer: Buffer) -> bool:
    """Whether a kept address may be read at any time. One that is taken to launch a kernel is used at once."""
    if not buffer.exposed_at:
        return bool(buffer.flags & IN_CUDA_GRAPH)
    file = scene.places.sites[buffer.exposed_at].file
    return bool(buffer.flags & IN_CUDA_GRAPH) or not any(part in file for part in _KERNEL_LAUNCHERS)


class _Search:
    def __init__(self, scene: Scene, holders: Holders) -> None:
        self._scene, self._holders, self._places, self._replay = scene, holders, scene.places, scene.replay
        self._variables: dict[frozenset[_Dead], set[int]] = defaultdict(set)
        self._expressions: dict[tuple[Function, frozenset[str]], set[int]] = defaultdict(set)
        self._paths: dict[object, tuple[Heap, list[Edge], set[Edge]]] = {}
        self._deaths: dict[tuple[str, Frame], _Dead | None] = {}
        self._freed: dict[frozenset[Edge], set[int]] = {}
        self._spent: dict[int, bool] = {}
        replay = self._replay
        high = [0, *accumulate(level >= policy.MIN_RELEVANT_LEVEL_SHARE * replay.peak for level in replay.levels)]
        lingering = [n for n, end in enumerate(replay.ends) if high[end] > high[min(replay.last_uses[n], end)]]
        self._wanted = {n for n in replay.like(lingering) if not has_unseen_readers(scene, scene.buffers[n])}

    def read(self, heap: Heap) -> None:
        self._freed.clear()
        self._spent.clear()
        numbers, buffers = self._replay.numbers, self._scene.buffers
        found = [(numbers[born], node) for born, node in heap.buffers.items() if numbers.get(born) in self._wanted]
        for number, node in sorted(found, key=lambda pair: -buffers[pair[0]].size)[:_MAX_BUFFERS]:
            if not self._read_variables(heap, number, node):
                self._read_containers(heap, number, node)

    def savings(self) -> Iterator[Saving]:
        for variables, numbers in self._variables.items():
            yield from self._release(variables, numbers)
        for key, numbers in self._expressions.items():
            yield from self._drop(key, numbers)

    # Variables that are dead: the source proves these.

    def _read_variables(self, heap: Heap, number: int, node: int) -> bool:
        found = heap.variables_holding(node, through_autograd=not self._awaits_backward(heap, number))
        if not found or not found[0]:
            return False
        variables, passed = found
        dead = [self._dead(variable) for variable in variables]
        if None in dead or not self._frees(heap, [*(one.edge for one in variables), *passed], node):
            return False
        key = frozenset(filter(None, dead))
        self._variables[key].add(number)
        self._note_path(key, heap, node, {one.edge for one in variables})
        return True

    def _awaits_backward(self, heap: Heap, number: int) -> bool:
        """Then autograd lets go of it at its last use, with no edit."""
        buffer = self._scene.buffers[number]
        return bool(buffer.flags & READ_BY_BACKWARD) and buffer.used >= heap.clock

    def _frees(self, heap: Heap, cut: Collection[Edge], node: int) -> bool:
        key = frozenset(cut)
        if key not in self._freed:
            self._freed[key] = set(heap.index.freed_by(key))
        return node in self._freed[key]

    def _dead(self, variable: Variable) -> _Dead | None:
        key = variable.name, variable.frame
        if key not in self._deaths:
            self._deaths[key] = self._find_dead(*key)
        return self._deaths[key]

    def _find_dead(self, name: str, sighted: Frame) -> _Dead | None:
        places, function = self._places, (sighted.file, sighted.function)
        if is_plumbing(sighted.file) or (
            sighted.function == "<module>" and sighted.file != self._scene.recording.script
        ):
            return None
        at_peak = places.frame(places.frames_of(function)[self._scene.top_site])
        for frame in at_peak, sighted:
            scope = places.scope(frame) if frame.line else None
            if scope and scope.is_dead(name, frame.line):
                releases = tuple(scope.releases(name, frame.line))
                lines = tuple(release.statement.lineno for release in releases)
                return _Dead(
                    name, function, scope, releases, lines, not sighted.line or scope.is_dead(name, sighted.line)
                )
        return None

    def _release(self, variables: frozenset[_Dead], sighted: set[int]) -> Iterator[Saving]:
        replay = self._replay
        numbers = self._freed_with(variables, sighted)
        # What dies together was held together, so none of it can go before the last of it is made.
        made = defaultdict[int, int](int)
        for number in numbers:
            made[replay.ends[number]] = max(made[replay.ends[number]], replay.starts[number] + 1)
        regions = {one: one.scope.released_in(one.name, one.releases) for one in variables}
        changes = []
        for number in numbers:
            earliest = made[replay.ends[number]]
            moments = (self._released(one, region, number, earliest) for one, region in regions.items())
            changes.append(replay.freed_from(number, max(replay.last_uses[number], *moments)))
        edits = [
            Edit(
                "delete" if release.can_delete else "set_none",
                *one.function,
                "before" if release.before else "after",
                extent(release.statement),
                (one.name,),
            )
            for one in sorted(variables, key=lambda one: (one.function, one.lines, one.name))
            for release in one.releases
        ]
        if numbers:
            blamed = [Frame(edit.file, edit.statement.line, edit.function) for edit in reversed(edits)]
            yield self._saving(variables, edits, changes, blamed, sure=True)

    def _freed_with(self, variables: frozenset[_Dead], sighted: set[int]) -> list[int]:
        """Of the sighted buffers and their like, those whose death shows that these variables held them last."""
        buffers, like = self._scene.buffers, self._replay.like(sighted)
        rebound = {n for n in like if any(self._is_rebound(one, buffers[n]) for one in variables)}
        if not all(one.is_sighted for one in variables):  # it may have been stored elsewhere since
            sighted = sighted & rebound
        sites, last = {buffers[n].died_at for n in sighted if buffers[n].died != ALIVE}, max(rebound, default=ALIVE)
        outlived = (n for n in like if n in sighted or n > last or buffers[n].died_at in sites)
        return sorted(rebound.union(n for n in outlived if any(self._ends_with(one, n) for one in variables)))

    def _is_rebound(self, variable: _Dead, buffer: Buffer) -> bool:
        site = buffer.died_at
        step = self._places.step(self._places.frame(site)) if self._places.function(site) == variable.function else None
        if step is None or buffer.born_at == site:
            return False
        # A loop's target is bound on the line of its header.
        steps = (other for other in variable.scope.steps if other.statement is step.statement)
        return any(variable.name in other.binds for other in steps)

    def _ends_with(self, variable: _Dead, number: int) -> bool:
        """Whether it dies as the variable's function returns, or never."""
        buffer, runs = self._scene.buffers[number], self._scene.steps_of(variable.function)
        if buffer.died != ALIVE and self._places.frames_of(variable.function)[buffer.died_at]:
            return False
        return variable.function[1] == "<module>" or runs.keys[runs.at(self._replay.ends[number] - 1)] is not None

    def _released(self, variable: _Dead, region: set[Step], number: int, earliest: int) -> int:
        """The first moment at which the edited program has let go of this variable."""
        replay, runs = self._replay, self._scene.steps_of(variable.function)
        first, end = runs.at(max(earliest, replay.last_uses[number]) - 1), replay.ends[number]
        making, reading = runs.keys[runs.at(replay.starts[number])], runs.keys[first]
        if reading in region and reading != making:  # autograd or an alias read it last
            return runs.starts[first]
        if runs.ends[first] >= end and reading in region and self._is_rebound(variable, self._scene.buffers[number]):
            return earliest  # a loop in which no other statement allocates
        for run in range(first + 1, len(runs.keys)):
            if runs.starts[run] >= end or runs.keys[run] in region:
                return runs.starts[run]
        return end

    # Items and attributes: only this run shows that they are not read.

    def _read_containers(self, heap: Heap, number: int, node: int) -> None:
        scene, buffer = self._scene, self._scene.buffers[number]
        may_be_needed = buffer.died == ALIVE and scene.recording.ending != "exit"
        if may_be_needed or buffer.flags & SHARED or buffer.used > heap.clock:
            return
        if self._holders.claim(number).category in ("gradients", "optimizer"):
            return
        cut = self._cut_above(heap, node, heap.parameter_of(node) is not None)
        names = {self._expression(heap, edge) for edge in cut}
        if not cut or None in names or not self._frees(heap, cut, node):
            return
        by_place = {heap.word(edge).strip('.[]"') or edge.name: self._expression(heap, edge) for edge in cut[::-1]}
        functions, expressions = zip(*filter(None, by_place.values()), strict=True)
        key = functions[0], frozenset(expressions)
        self._expressions[key].add(number)
        self._note_path(key, heap, node, set(cut))

    def _cut_above(self, heap: Heap, buffer: int, is_parameter: bool) -> list[Edge]:
        """The references into the largest structure that holds this buffer and nothing that is needed."""
        region, queue, cut = {buffer}, [buffer], []
        for node in queue:
            for edge in heap.index.incoming[node]:
                if edge.source in region:
                    continue
                if not heap.variable(edge) and self._is_spent(heap, edge.source, is_parameter):
                    region.add(edge.source)
                    queue.append(edge.source)
                elif heap.index.is_assignable(edge) and not heap.nodes[edge.source].flags & REGISTRY:
                    cut.append(edge)
                else:
                    return []
        return sorted(cut, key=lambda edge: edge.via != "attribute")

    def _is_spent(self, heap: Heap, node: int, is_parameter: bool) -> bool:
        found, outgoing = heap.nodes[node], heap.index.outgoing[node]
        if found.label.role == "array":
            return True
        if is_parameter:
            is_whole = heap.is_module(heap.index.owner(node))
        else:
            is_plain = found.label.type in _PLAIN_CONTAINERS and heap.index.owner(node) == node
            is_whole = is_plain and found.size <= len(outgoing) and not any(map(self._is_read, heap.variables_of(node)))
        if is_whole and node not in self._spent:
            numbers = (self._replay.numbers.get(born) for born in heap.births_under(node))
            self._spent[node] = all(n is None or self._scene.buffers[n].used <= heap.clock for n in numbers)
        return is_whole and self._spent[node]

    def _is_read(self, variable: Variable) -> bool:
        """Whether the function itself goes on to read it."""
        scope = self._places.scope(variable.frame) if variable.frame.line else None
        return scope is not None and scope.reads_later(variable.name, variable.frame.line)

    def _expression(self, heap: Heap, edge: Edge) -> tuple[Function, str] | None:
        """None if the user's code cannot name it, or reads it again on some branch."""
        variable, name = heap.variable(edge), heap.names.get(edge.source)
        root = variable or (name and name.variable)
        if not root or not self._places.is_own(root.frame.file) or (variable and self._is_read(variable)):
            return None
        places, function = self._places, (root.frame.file, root.frame.function)
        at_peak = places.frame(places.frames_of(function)[self._scene.top_site])
        for frame in () if variable else (root.frame, at_peak):  # the heap may be from after its last reader
            scope = places.scope(frame) if frame.line else None
            if scope and scope.reads_part_later(root.name, edge.name, frame.line, places.source(frame.file).functions):
                return None
        text = root.name if variable or not name else name.expression + heap.word(edge)
        return (root.frame.file, root.frame.function), text

    def _drop(self, key: tuple[Function, frozenset[str]], sighted: set[int]) -> Iterator[Saving]:
        scene, places, buffers = self._scene, self._places, self._scene.buffers
        deaths = {places.best_frame(buffers[n].died_at) for n in sighted}
        like = [n for n in self._replay.like(sighted) if not scene.is_within_line(n, scene.lines) or n in sighted]
        largest = buffers[max(sighted, key=lambda n: buffers[n].size)]
        site = places.frames_of(key[0])[largest.used_at] or places.own_line[largest.used_at]
        frame, function = places.frame(site), places.function(site)
        step = places.step(frame)
        last_reads = {scene.step_of(function, buffers[n].used_at) for n in sighted}
        # If a like buffer is read somewhere else, these could have been too.
        if step is None or any(scene.step_of(function, buffers[n].used_at) not in last_reads for n in like):
            return
        runs = scene.steps_of(function)
        changes = [
            self._replay.freed_from(n, scene.end_of_statement(runs, n))
            for n in like
            if places.best_frame(buffers[n].died_at) in deaths or n > max(sighted)
        ]
        edit = Edit("drop", *function, "after", extent(step.statement), tuple(sorted(key[1])))
        blamed = [places.statement(site), places.statement(places.own_line[largest.used_at])]
        yield self._saving(key, [edit], changes, blamed, sure=False)

    def _note_path(self, key: object, heap: Heap, node: int, cut: set[Edge]) -> None:
        if key not in self._paths:
            self._paths[key] = heap, heap.path_to(node), cut

    def _saving(
        self, key: object, edits: Sequence[Edit], changes: Sequence[Change], blamed: Sequence[Frame], sure: bool
    ) -> Saving:
        heap, path, cut = self._paths[key]
        top = self._replay.top
        largest = max(changes, key=lambda change: (change.start <= top < change.end, change.size))
        return Saving(
            "held_past_use",
            tuple(edits),
            tuple(changes),
            tuple(dict.fromkeys(blamed)),
            sure,
            until=self._places.best_frame(self._scene.buffers[largest.buffer].died_at),
            references=heap.index.references(path, cut),
        )
