"""Writes PyTorch memory snapshots without a GPU: by hand with `Recorder`, or from real CPU programs with `record`."""

import gc
import itertools
import pickle
import sys
import weakref
from collections import deque

from letgo._formats import snapshot
from letgo._pipeline.snapshots import analyze_snapshots

_processes = itertools.count(1)


def stack(*places):
    """Frames from "file:line:function", innermost first. Equal frames share a dict, as in PyTorch's files."""
    return [_frame(file, int(line), name) for file, line, name in (place.rsplit(":", 2) for place in places)]


def _frame(file, line, name, shared={}):  # noqa: B006
    return shared.setdefault((file, line, name), {"name": name, "filename": file, "line": line})


class Recorder:
    """An allocator that gives each block its own segment, and reuses one of the same size."""

    def __init__(self, max_entries=None, device=0):
        self.events, self.annotations, self.device = deque(maxlen=max_entries), [], device
        self.blocks, self.idle = {}, {}
        self._next, self._time = next(_processes) << 40, 1_700_000_000_000_000

    def event(self, action, frames=(), **fields):
        self._time += 7
        self.events.append({"action": action, **fields, "stream": 0, "time_us": self._time, "frames": frames or []})

    def alloc(self, size, frames=()):
        rounded = size + -size % 512
        if self.idle.get(rounded):
            address = self.idle[rounded].pop()
        else:
            address, self._next = self._next, self._next + rounded
            self.event("segment_alloc", frames, addr=address, size=rounded)
        self.blocks[address] = size, rounded, list(frames)
        self.event("alloc", list(frames), addr=address, size=size)
        return address

    def free(self, address, frames=()):
        size, rounded, _ = self.blocks.pop(address)
        self.idle.setdefault(rounded, []).append(address)
        frames = list(frames)
        self.event("free_requested", frames, addr=address, size=size)
        self.event("free_completed", frames, addr=address, size=size)

    def oom(self, size, device_free, frames=()):
        for rounded, addresses in self.idle.items():
            while addresses:
                self.event("segment_free", frames, addr=addresses.pop(), size=rounded)
        self.event("oom", frames, size=size, device_free=device_free)

    def annotate(self, name):
        self._time += 1
        self.annotations.append({"stage": "START", "name": name, "device": self.device, "time_us": self._time})

    def snapshot(self, traces=True):
        used = [(at, size, rounded, "active_allocated", frames) for at, (size, rounded, frames) in self.blocks.items()]
        idle = [(at, size, size, "inactive", []) for size, addresses in self.idle.items() for at in addresses]
        segments = [
            {
                "device": self.device,
                "address": at,
                "total_size": size,
                "segment_pool_id": (0, 0),
                "blocks": [{"address": at, "size": size, "requested_size": asked, "state": state, "frames": frames}],
            }
            for at, asked, size, state, frames in used + idle
        ]
        events = [[] for _ in range(self.device)] + [list(self.events) if traces else []]
        return {"segments": segments, "device_traces": events, "external_annotations": list(self.annotations)}


def save(data, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(data))
    return path


def report_on(folder, *snapshots):
    return analyze_snapshots([snapshot.load(save(data, folder / "snapshot.pickle")) for data in snapshots])


def record(program, max_entries=None, scale=4096, stacks=True):
    """Run `program(recorder)` with real PyTorch and gc off. Sizes are scaled, so that tiny models stand for large.

    The snapshot is what the program returns, or else is taken after it has returned.
    """
    import torch
    from torch.optim.optimizer import register_optimizer_step_pre_hook
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    recorder, known, top = Recorder(max_entries), {}, sys._getframe()

    def frames():
        found, frame = [], sys._getframe(2)
        while stacks and frame is not None and frame is not top:
            code = frame.f_code
            if code.co_name == "_engine_run_backward":
                return found  # on a GPU, autograd has a thread of its own
            own = code.co_filename == __file__ or code.co_filename.endswith(
                ("weakref.py", "_compile.py", "eval_frame.py")
            )
            if not own:
                found.append(_frame(code.co_filename, frame.f_lineno or 0, code.co_name))
            frame = frame.f_back
        return found + stack("main.py:1:<module>") if stacks else []

    def freed(key):
        recorder.free(known.pop(key)[0], frames())

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            given = {t.untyped_storage()._cdata for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)}
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor) and tensor.device.type == "cpu":
                    storage = tensor.untyped_storage()
                    if (size := storage.nbytes()) and storage._cdata not in known and storage._cdata not in given:
                        address = recorder.alloc(size * scale if tensor.dim() else size, frames())
                        known[storage._cdata] = address, weakref.finalize(storage, freed, storage._cdata)
            return result

    hook = register_optimizer_step_pre_hook(lambda o, *_: recorder.annotate(f"Optimizer.step#{type(o).__name__}.step"))
    gc.disable()
    try:
        with Mode():
            return program(recorder) or recorder.snapshot()
    finally:
        for _, finalizer in list(known.values()):
            finalizer.detach()
        hook.remove()
        gc.enable()
