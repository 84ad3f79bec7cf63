"""Finds buffers that wait through the peak for a later use, and replays offloading them or reordering the work."""

import ast
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from letgo._judge import policy
from letgo._model.lifetimes import READ_BY_BACKWARD, SAVED, SHARED
from letgo._model.peak import Edit
from letgo._model.waste import Change, Claim, Saving
from letgo._observe.peak.graphs import walked_sites
from letgo._observe.peak.holders import Holders
from letgo._observe.peak.past_use import has_unseen_readers
from letgo._observe.peak.places import Function, Runs, extent
from letgo._observe.peak.scene import Scene
from letgo._tracing.liveness import Scope, Step, names_in


def find_idle_holders(scene: Scene, holders: Holders) -> Iterator[Saving]:
    replay, by_claim = scene.replay, defaultdict(list)
    for number in replay.alive(replay.top):
        claim = holders.claim(number)
        if holders.is_users(claim) and claim.category != "gradients":
            by_claim[claim].append(number)
    running = holders.module_of(scene.top_site)
    for claim, numbers in by_claim.items():
        if not (running == claim.subject or running.startswith((f"{claim.subject}.", f"{claim.subject}["))):
            yield from _offload(scene, claim, numbers)


def _offload(scene: Scene, claim: Claim, numbers: Sequence[int]) -> Iterator[Saving]:
    replay, places, buffers = scene.replay, scene.places, scene.buffers
    peaks = replay.recurrences

    def is_long(start: int, end: int) -> bool:
        """Whether it outlasts a turn of the loop that the peak is in."""
        return bisect_left(peaks, end) - bisect_left(peaks, start) >= min(2, len(peaks))

    def can_go(number: int) -> bool:
        buffer = buffers[number]
        steps = scene.recording.steps - buffer.step
        is_routine = steps > 1 and buffer.uses > max(policy.ROUTINE_USE_SHARE * steps, 2 * (claim.category == "other"))
        is_saved = buffer.flags & SAVED and claim.category != "parameters" and buffer.flags & READ_BY_BACKWARD
        return not (is_routine or (is_saved and buffer.uses == 1) or buffer.flags & SHARED)

    if any(has_unseen_readers(scene, buffers[number]) for number in numbers):
        return
    changes, next_uses, lines = [], [], scene.lines
    like = [n for n in replay.like(numbers) if n in numbers or not scene.is_within_line(n, lines)]
    for number in filter(can_go, like if claim.category != "parameters" else numbers):
        waits = [(gap.start, gap.end, gap.end_at) for gap in replay.gaps.get(number, ())]
        for start, end, site in (*waits, (buffers[number].used, buffers[number].died, 0)):
            start, end = replay.moment(start), replay.moment(end)
            # It leaves after the statement that used it, and is back before the one that uses it next.
            start = lines.ends[lines.at(start - 1)] if lines.at(start - 1) != lines.at(start) else start
            if (
                site
                and end < len(replay.levels)
                and lines.keys[lines.at(end - 1)] == places.statement(places.line[site])
            ):
                end = max(lines.starts[lines.at(end - 1)], start)
            if is_long(start, end):
                changes.append(Change(number, start, end, buffers[number].size))
                next_uses += [site] * bool(site)
    whole = sum(buffers[number].size for number in numbers)
    made = places.statement(places.own_line[buffers[max(numbers, key=lambda n: buffers[n].size)].born_at])
    step = places.step(made)
    if next_uses and step and replay.held(changes) >= policy.MIN_IDLE_SHARE * whole:
        needed = places.statement(places.own_line[next_uses[-1]])
        edit = Edit("offload", made.file, made.function, "after", extent(step.statement), (claim.subject,))
        yield Saving("idle", (edit,), tuple(changes), (made, needed), sure=False, until=needed)


def find_work_between_passes(scene: Scene) -> Iterator[Saving]:
    """Work that needs no graph, and runs while an earlier statement's activations wait for backward."""
    places = scene.places
    if places.backward[scene.top_site]:
        return
    walked = walked_sites(scene)
    for site in places.stack(scene.top_site):
        scope = places.scope(places.frame(site)) if places.own_line[site] == site and not walked[site] else None
        if scope:
            yield from _reorder(scene, places.function(site), scope, walked)


def _reorder(scene: Scene, function: Function, scope: Scope, walked: Sequence[bool]) -> Iterator[Saving]:
    replay, places = scene.replay, scene.places
    waiting = (scene.buffers[number] for number in replay.alive(replay.top))
    makers = {scene.step_of(function, b.born_at) for b in waiting if b.flags & SAVED and b.flags & READ_BY_BACKWARD}
    work = scene.step_of(function, scene.top_site)
    for first in sorted((step for step in makers if isinstance(step, Step)), key=lambda step: step.statement.lineno):
        for block in scope.blocks_around(first.statement):
            start, stop = (_index_in(block, step) for step in (first, work))
            if start is None or stop is None or start >= stop or not _commutes(block[start:stop], block[stop]):
                continue
            runs = Runs(scene.sites, partial(_index_at, scene, function, block))
            frames = set(places.frames_of(function))
            if any(walked[at] for at in frames if at and _index_at(scene, function, block, at) == stop):
                return
            edit = Edit("move", *function, "before", extent(block[stop]), target=extent(block[start]))
            blamed = [places.frame(places.frames_of(function)[scene.top_site])] * 2
            blamed[1] = blamed[1]._replace(line=first.statement.lineno)
            yield Saving("idle", (edit,), tuple(_swapped(scene, runs, start, stop)), tuple(blamed), sure=False)
            return


def _swapped(scene: Scene, runs: Runs[int | None], first: int, moved: int) -> Iterator[Change]:
    """Each of the two stretches finds the other's births and deaths made, or not yet made, in the opposite way."""
    replay, swaps = scene.replay, []
    for run in (run for run, key in enumerate(runs.keys) if key == moved):
        begin = run
        while begin and first <= (-1 if runs.keys[begin - 1] is None else runs.keys[begin - 1] or 0) < moved:
            begin -= 1
        swaps.append((runs.starts[begin], runs.starts[run], runs.ends[run]))
    for number, (born, died) in enumerate(zip(replay.starts, replay.ends, strict=True)):
        size = replay.buffers[number].size
        nearby = {bisect_left(swaps, moment, key=lambda swap: swap[2]) for moment in (born + 1, died)}
        for start, middle, end in (swaps[at] for at in nearby if at < len(swaps)):
            if start <= born < middle < died:
                yield Change(number, middle, min(died, end), size)
            elif middle <= born < end < died:
                yield Change(number, start, middle, -size)
            elif born < start < died <= middle:
                yield Change(number, middle, end, -size)


def _index_at(scene: Scene, function: Function, block: Sequence[ast.stmt], site: int) -> int | None:
    return _index_in(block, scene.step_of(function, site))


def _index_in(block: Sequence[ast.stmt], step: Step | int | None) -> int | None:
    line = step.statement.lineno if isinstance(step, Step) else step or 0
    return next((at for at, other in enumerate(block) if other.lineno <= line <= (other.end_lineno or 0)), None)


def _commutes(earlier: Sequence[ast.stmt], later: ast.stmt) -> bool:
    reads, writes = names_in([later])
    earlier_reads, earlier_writes = names_in(earlier)
    return not (reads & earlier_writes or writes & (earlier_reads | earlier_writes))
