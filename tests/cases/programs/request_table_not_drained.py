"""A scheduler drops a request from its table only when it finishes, never when it is aborted.
fixed() removes the entry on every path."""

import dataclasses
import itertools
import os

import torch

DEVICE = os.environ.get("CASE_DEVICE", "cpu")
EXPECT = {
    "kind": "growth",
    "bytes_per_call": 4194304,
    "bytes_held": 0,
    "freed_by_gc": False,
    "through": "request table entry",
}


@dataclasses.dataclass
class Request:
    kv_cache: torch.Tensor
    aborted: bool = False


class Scheduler:
    def __init__(self):
        self.running = {}
        self.ids = itertools.count()

    def serve(self, request):
        request_id = next(self.ids)
        self.running[request_id] = request  # <- culprit
        if request.aborted:
            return
        request.kv_cache.add_(1)
        del self.running[request_id]


class DrainingScheduler(Scheduler):
    def serve(self, request):
        try:
            super().serve(request)
        finally:
            self.running = {key: other for key, other in self.running.items() if other is not request}


SCHEDULER, SCHEDULER_FIXED = Scheduler(), DrainingScheduler()


def leaky():
    SCHEDULER.serve(Request(torch.ones(1024, 1024, device=DEVICE), aborted=True))


def fixed():
    SCHEDULER_FIXED.serve(Request(torch.ones(1024, 1024, device=DEVICE), aborted=True))
