"""Tells the private pools of CUDA graphs from those of torch.cuda.MemPool, whose blocks are like any others."""

from collections import defaultdict

from letgo._model.history import History, Segment, Stack
from letgo._model.stacks import program_frames
from letgo._observe.snapshot import phases


def graph_segments(history: History) -> list[Segment]:
    pools = defaultdict(list)
    for segment in history.segments:
        if segment.may_be_captured:
            pools[segment.pool].append(segment)
    if not pools:
        return []
    # Starting a capture empties the cache, and allocates the state of the random generator.
    seen = {*history.lifetimes.stack, *history.releases}
    starts = {stack for stack in seen if phases.in_graph_capture(history.stacks[stack])}
    callers = {_functions(history.stacks[stack])[0] for stack in starts}
    streams = {segment.stream for segment in history.segments if segment.stacks & starts}

    def is_graphs(segments: list[Segment]) -> bool:
        if segments[0].by_graph or any(segment.stream in streams for segment in segments):
            return True
        stacks = [history.stacks[stack] for stack in set().union(*(segment.stacks for segment in segments))]
        # With no stacks there is nothing to go by, and no finding rests on the answer.
        return not stacks or any(phases.in_graph_capture(s) or callers.intersection(_functions(s)) for s in stacks)

    return [segment for segments in pools.values() if is_graphs(segments) for segment in segments]


def _functions(stack: Stack) -> list[tuple[str, str]]:
    return [(frame.file, frame.function) for frame in program_frames(stack)]
