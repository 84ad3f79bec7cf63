"""One account for each device, from a capture."""

from collections import Counter, defaultdict

from letgo._analysis.reach import Reach
from letgo._model.capture import Capture
from letgo._model.report import Account


def account_of(capture: Capture, reach: Reach) -> dict[str, Account]:
    lines: dict[str, Counter[str]] = defaultdict(Counter)
    for at, node in enumerate(capture.graph.nodes):
        if node.label.role == "buffer":
            line = "reachable" if at in reach.named else "garbage" if at in reach.garbage else "held by C++"
            lines[node.label.name][line] += node.size
    counters = [counter for counter in capture.counters if counter.device != "cpu"]
    accounts = {}
    for device in sorted({*lines, *(counter.device for counter in counters)}):
        seen = lines[device].total()
        allocated = max(seen, sum(counter.allocated for counter in counters if counter.device == device))
        reserved = max(allocated, sum(counter.reserved for counter in counters if counter.device == device))
        lines[device]["held by C++"] += allocated - seen
        lines[device]["allocator cache"] += reserved - allocated
        accounts[device] = Account(allocated, reserved, dict(+lines[device]))
    return accounts
