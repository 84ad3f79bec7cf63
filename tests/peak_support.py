"""Measures a function's peak with and without letgo."""

import gc
from itertools import accumulate

import torch

import letgo

EDITS = ("held_past_use", "needless_graph", "idle")


def measured(function, device):
    """How far it raises the allocator's level, by torch's own count, and its result."""
    gc.collect()
    torch.manual_seed(0)
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, result = torch.cuda.memory_allocated(), function(device)
        return torch.cuda.max_memory_allocated() - before, result
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        result = function(device)
    events = profile.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return max(accumulate(size for _, size in changes)), result


def recorded(function, device, limit=None):
    """The JSON report, and the function's result."""
    gc.collect()
    torch.manual_seed(0)
    with letgo.peak(limit) as block:
        result = function(device)
    report = block.report.to_dict()
    assert not report["limits"], block.report
    return report, result


def peak_on(report, device):
    return next((peak for peak in report["peaks"] if peak["device"].startswith(device)), {"bytes": 0})


def at_rest(device):
    """What other tests have left on the device."""
    with letgo.peak() as block:
        pass
    return peak_on(block.report.to_dict(), device)["bytes"]


def savings(report, causes=EDITS):
    return [finding for finding in report["findings"] if finding["kind"] == "peak" and finding["cause"] in causes]
