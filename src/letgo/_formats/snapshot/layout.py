"""The layouts that PyTorch has written since 2.0. Unknown keys are ignored."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import replace
from typing import Any

from letgo._formats.snapshot.confinement import Allowance
from letgo._formats.snapshot.fields import Once, address, expect, items, malformation, number
from letgo._formats.snapshot.stacks import Stacks
from letgo._formats.snapshot.trace import replay
from letgo._model.errors import ForeignFileError, InputError
from letgo._model.history import DEFAULT_STREAM, NO_STACK, Block, History, Segment, Snapshot, State

MAX_DEVICES = 1024


def read_layout(data: Any, allowance: Allowance) -> Snapshot:
    try:
        return _snapshot(data, allowance)
    except InputError:
        if reason := malformation(data):
            raise InputError(reason) from None
        raise


def _snapshot(data: Any, allowance: Allowance) -> Snapshot:
    if type(data) is list and all(type(first) is dict and "blocks" in first for first in data[:1]):
        data = {"segments": data}  # torch.cuda.memory_snapshot()
    if type(data) is not dict or "segments" not in data:
        raise ForeignFileError(f"this pickle's {type(data).__name__} has no 'segments': not a memory snapshot")
    stacks, once = Stacks(), Once()
    segments: dict[int, list[Segment]] = defaultdict(list)
    for index, record in enumerate(once(data["segments"], "segments")):
        where = f"segments[{index}]"
        device = number(expect(record, dict, where), "device", where, 0, MAX_DEVICES)
        segments[device].append(_segment(record, where, stacks, once, allowance))
    traces = items(data.get("device_traces"), "device_traces")
    if len(traces) > MAX_DEVICES:
        raise InputError(f"it has traces of {len(traces):,} devices; the limit is {MAX_DEVICES:,}")
    events = {device: once(trace, f"device_traces[{device}]") for device, trace in enumerate(traces)}
    histories = [
        replay(device, tuple(segments[device]), events.get(device, []), stacks, allowance)
        for device in sorted({*segments, *(device for device, trace in events.items() if trace)})
    ]
    times, table = _optimizer_times(data.get("external_annotations")), stacks.all()
    return Snapshot(tuple(replace(h, stacks=table, optimizer_steps=_events_at(times, h)) for h in histories))


def _segment(record: dict[str, Any], where: str, stacks: Stacks, once: Once, allowance: Allowance) -> Segment:
    start = position = address(record, "address", where)
    blocks = []
    for index, block in enumerate(once(record.get("blocks"), f"{where}.blocks")):
        if not index % 4096:
            allowance.renew()
        blocks.append(_block(block, f"{where}.blocks[{index}]", position, stacks))
        position += blocks[-1].size
    size = number(record, "total_size", where)
    if position - start > size:
        raise InputError(f"wrong values inside: the blocks of {where} are larger than the segment")
    pool = [expect(part, int, f"{where}.segment_pool_id") for part in items(record.get("segment_pool_id"), where)[:2]]
    name = str(tuple(part % (1 << 64) for part in pool)) if any(pool) else ""
    expandable, stack = record.get("is_expandable") is True, stacks.number(record.get("frames"))
    stream = number(record, "stream", where, DEFAULT_STREAM, 1 << 64)
    return Segment(start, size, tuple(blocks), name, expandable, stack, stream, by_graph=any(pool[:1]))


def _block(record: Any, where: str, position: int, stacks: Stacks) -> Block:
    size = number(expect(record, dict, where), "size", where)
    name = expect(record.get("state"), str, f"{where}.state")
    state: State = "used" if name == "active_allocated" else "pending" if name.startswith("active") else "free"
    requested, frames = number(record, "requested_size", where, size), record.get("frames")
    if record.get("history"):  # until 2.1
        latest = expect(expect(record["history"], list, f"{where}.history")[0], dict, f"{where}.history[0]")
        requested, frames = number(latest, "real_size", f"{where}.history[0]", size), latest.get("frames")
    stack = NO_STACK if state == "free" else stacks.number(frames)
    return Block(address(record, "address", where, position), size, min(requested, size) or size, state, stack)


def _optimizer_times(annotations: Any) -> list[int]:
    """When the busiest optimizer began its steps. Annotations are a bonus, so odd ones are passed over."""
    times = defaultdict(list)
    for note in annotations if type(annotations) is list else ():
        if type(note) is dict and note.get("stage") == "START" and type(note.get("time_us")) is int:
            name = note.get("name")
            if type(name) is str and name.startswith("Optimizer.step#"):
                times[name].append(note["time_us"])
    busiest: list[int] = max(times.values(), key=len, default=[])
    return sorted(busiest)


def _events_at(times: list[int], history: History) -> tuple[int, ...]:
    lifetimes = history.lifetimes
    first = bisect_left(lifetimes.born, 0)
    following = {bisect_left(lifetimes.time, time, first) for time in times}
    return tuple(sorted(lifetimes.born[index - 1] + 1 for index in following if index > first))
