"""Finds calls that build an autograd graph which no backward pass walks, and replays them under no_grad."""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from letgo._judge import policy
from letgo._model.history import Frame
from letgo._model.lifetimes import ALIVE, READ_BY_BACKWARD, ROOT, SAVED, SAVES, WALKED
from letgo._model.peak import Edit, Extent
from letgo._model.waste import Change, Saving
from letgo._observe.peak.holders import Holders
from letgo._observe.peak.places import Function, extent
from letgo._observe.peak.scene import Scene

_Call = tuple[str, str, int, tuple[int, int, int]]  # file, function, line and columns


def find_needless_graphs(scene: Scene, holders: Holders) -> Iterator[Saving]:
    graphs = _Graphs(scene, holders)
    yield from graphs.never_walked()
    yield from graphs.sometimes_walked()


def walked_sites(scene: Scene) -> list[bool]:
    """For each site, whether a backward pass has run any node that was made at it or beneath it."""
    sites = scene.places.sites
    walked = [bool(site.flags & WALKED) for site in sites]
    for buffer in scene.recording.buffers:
        # A parameter may be saved by one pass and read by another's backward.
        if buffer.flags & READ_BY_BACKWARD and buffer.flags & SAVED and buffer.saved_at == buffer.born_at:
            walked[buffer.saved_at] = True
    for number in reversed(range(1, len(sites))):
        walked[sites[number].parent] |= walked[number] or bool(scene.places.backward[number])
    return walked


class _Graphs:
    def __init__(self, scene: Scene, holders: Holders) -> None:
        self._scene, self._holders, self._places, self._sites = scene, holders, scene.places, scene.places.sites
        self._walked = walked_sites(scene)
        self._needed = {self._call(at) for at, walked in enumerate(self._walked) if walked}
        self._needed_functions = {call[:2] for call in self._needed}
        self._kept = [
            number
            for number, buffer in enumerate(scene.buffers)
            if buffer.flags & SAVED
            and not buffer.flags & READ_BY_BACKWARD
            and self._sites[buffer.saved_at].flags & SAVES
        ]

    def never_walked(self) -> Iterator[Saving]:
        buffers, by_root = self._scene.buffers, defaultdict(list)
        for number in self._kept:
            if root := self._outermost_needless(buffers[number].saved_at):
                by_root[root].append(number)
        by_function: dict[Function, dict[Edit, list[int]]] = defaultdict(lambda: defaultdict(list))
        blamed: dict[Edit, tuple[Frame, ...]] = {}
        for root, numbers in by_root.items():
            # In a run that was cut short, the backward pass may have been still to come.
            if self._scene.recording.ending != "exit" and not self._was_dropped(root, numbers):
                continue
            if found := self._edit_for(root, numbers):
                blamed.setdefault(*found)
                by_function[found[0].file, found[0].function][found[0]] += numbers
        for edits in by_function.values():
            sizes = {edit: self._bytes(numbers) for edit, numbers in edits.items()}
            notable = sorted(edits, key=sizes.__getitem__, reverse=True)
            notable = [edit for edit in notable if sizes[edit] >= policy.MIN_GRAPH_PART_SHARE * sizes[notable[0]]]
            changes = self._changes([number for edit in notable for number in edits[edit]], notable)
            places = tuple(dict.fromkeys(place for edit in notable for place in blamed[edit]))
            yield Saving("needless_graph", tuple(notable), changes, places, sure=True)

    def sometimes_walked(self) -> Iterator[Saving]:
        """One line serves training and evaluation, and only training calls backward."""
        scene, places, by_call = self._scene, self._places, defaultdict(list)
        for number in self._kept:
            buffer = scene.buffers[number]
            if self._walked[buffer.saved_at] and buffer.died != ALIVE and not places.backward[buffer.died_at]:
                calls = [at for at in places.stack(buffer.saved_at) if self._sites[at].module]
                by_call[places.statement(places.own_line[calls[-1] if calls else buffer.saved_at])].append(number)
        for frame, numbers in by_call.items():
            step = places.step(frame)
            dropped = [number for number in numbers if not self._sees_backward(number)]
            if step and dropped:
                edit = Edit("grad_if_training", frame.file, frame.function, "around", extent(step.statement))
                yield Saving("needless_graph", (edit,), self._changes(dropped, [edit]), (frame,), sure=False)

    def _sees_backward(self, number: int) -> bool:
        replay = self._scene.replay
        sites = self._scene.sites[replay.starts[number] : replay.ends[number]]
        return any(map(self._places.backward.__getitem__, sites))

    def _was_dropped(self, root: int, numbers: Sequence[int]) -> bool:
        died = (self._scene.buffers[number].died_at for number in numbers if self._scene.buffers[number].died != ALIVE)
        dropped = Counter(root in self._places.stack(site)[1:] for site in died)
        return dropped[False] > 0  # within the call, a checkpoint drops what is saved

    def _outermost_needless(self, site: int) -> int:
        found = ROOT
        for at in self._places.stack(site):
            if self._walked[at]:
                break
            if self._places.line[at] == at and self._call(at) not in self._needed:
                found = at
        return found

    def _edit_for(self, root: int, numbers: Sequence[int]) -> tuple[Edit, tuple[Frame, ...]] | None:
        """Goes inward, as far as one line or one function of the user's builds the whole graph."""
        places, site = self._places, root
        whole, callers = self._bytes(numbers), [root]
        paths = [
            (self._lines_within(root, self._scene.buffers[n].saved_at), self._scene.buffers[n].size) for n in numbers
        ]
        for depth in range(max(len(path) for path, _ in paths)):
            sizes, functions = Counter[int](), Counter[Function]()
            for path, size in paths:
                if path[depth:] and self._call(path[depth]) not in self._needed:
                    sizes[path[depth]] += size
                    functions[places.function(path[depth])] += size
            if not sizes or functions.most_common(1)[0][1] < (1 - policy.MIN_GRAPH_PART_SHARE) * whole:
                break
            inner = sizes.most_common(1)[0][0]
            if sizes[inner] >= (1 - policy.MIN_GRAPH_PART_SHARE) * whole:
                callers.append(site := inner)
                continue
            scope = places.scope(places.frame(inner))
            if (
                scope
                and not isinstance(scope.node, ast.Module)
                and places.function(inner) not in self._needed_functions
            ):
                edit = Edit("no_grad", *places.function(inner), "decorate", extent(scope.node))
                return edit, (places.statement(inner), places.frame(inner)._replace(line=scope.node.lineno))
            break
        around = self._around(site)
        return (around, tuple(map(places.statement, callers[::-1][:2]))) if around else None

    def _lines_within(self, root: int, site: int) -> list[int]:
        """The user's frames from the root to the first module's call, which other passes share. Outermost first."""
        stack, found = self._places.stack(site), []
        for at in reversed(stack[: stack.index(root)]):
            if self._sites[at].module:
                break
            found += [at] * (self._places.own_line[at] == at)
        return found

    def _around(self, site: int) -> Edit | None:
        """`call` is set if the rest of the statement needs its graph."""
        frame = self._places.frame(site)
        step = self._places.step(frame)
        if step is None:
            return None
        whole = extent(step.statement)
        needed = (line for *function, line, _ in self._needed if tuple(function) == self._places.function(site))
        is_shared = any(whole.line <= line <= whole.end_line for line in needed)
        call = Extent(frame.line, *self._sites[site].columns) if is_shared else None
        return Edit("no_grad", frame.file, frame.function, "around", whole, call=call)

    def _changes(self, numbers: Sequence[int], edits: Sequence[Edit]) -> tuple[Change, ...]:
        """Without a graph each dies at its last use, unless it came from outside or is a result that is kept."""
        replay, places, inside = self._scene.replay, self._places, dict[int, bool]()

        def is_inside(site: int) -> bool:
            if site not in inside:
                frames = [places.frame(places.frames_of((edit.file, edit.function))[site]) for edit in edits]
                pairs = zip(frames, edits, strict=True)
                inside[site] = any(edit.statement.line <= at.line <= edit.statement.end_line for at, edit in pairs)
            return inside[site]

        graph_deaths = {replay.buffers[n].died_at for n in numbers if is_inside(replay.buffers[n].used_at)}

        def is_kept(number: int) -> bool:
            buffer, claim = replay.buffers[number], self._holders.claim(number)
            is_cached = "autocast" in self._sites[buffer.died_at].function
            is_held = self._holders.is_users(claim) or buffer.died_at not in graph_deaths
            is_result = is_held and not is_inside(buffer.used_at)
            return is_cached or is_result or claim.category == "parameters" or not is_inside(buffer.born_at)

        return tuple(replay.freed_from(n, replay.last_uses[n]) for n in numbers if not is_kept(n))

    def _bytes(self, numbers: Sequence[int]) -> int:
        return sum(self._scene.buffers[number].size for number in numbers)

    def _call(self, site: int) -> _Call:
        return *self._places.function(site), self._sites[site].line, self._sites[site].columns
