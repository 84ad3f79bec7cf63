"""One account for each device, from a capture."""

from collections import Counter, defaultdict
from itertools import filterfalse

from letgo._graph.reachability import Reachability
from letgo._model.capture import Capture
from letgo._model.ledger import NATIVE, Ledger, device_name
from letgo._model.report import Account
from letgo._observe.native.lines import native_lines


def account_of(capture: Capture, reach: Reachability) -> dict[str, Account]:
    """`allocated` and `reserved` are the frameworks'. Where the driver answers, the lines add up to its figure."""
    nodes = reach.links.nodes
    lines: dict[str, Counter[str]] = defaultdict(Counter)
    libraries: dict[str, Counter[str]] = defaultdict(Counter)
    for like, members, size in reach.links.alike:
        if like.label.role != "buffer":
            continue
        library, device = like.label.type, like.label.name
        libraries[device][library] += size
        lines[device]["reachable"] += size
        for at in filterfalse(reach.named.__contains__, members):
            lines[device]["reachable"] -= nodes[at].size
            lines[device]["garbage" if at in reach.garbage else "held by C++"] += nodes[at].size
    pools = [counter for counter in capture.counters if counter.device != "cpu" and counter.allocator != NATIVE]
    ledger = capture.ledger or Ledger("idle")
    readings = {device_name(reading.device): reading for reading in ledger.readings}
    accounts = {}
    for device in sorted({*lines, *readings, *(pool.device for pool in pools)}):
        own = [pool for pool in pools if pool.device == device]
        # Buffers may lie in native allocations, as those of a pluggable allocator do.
        lent = sum(s.covered for s in ledger.sites if device_name(s.device) == device != "cpu" and not s.allocator)
        counted, seen = sum(pool.allocated for pool in own) + lent, lines[device].total()
        reserved = Counter({pool.allocator: max(pool.allocated, pool.reserved) for pool in own})
        if seen > counted:  # in an allocator that has no counters
            reserved[libraries[device].most_common(1)[0][0]] += seen - counted
        lines[device]["held by C++"] += max(0, counted - seen)
        for pool in own:
            idle = max(0, pool.reserved - pool.allocated)
            graphs = min(idle, capture.graph_pools.get(device, 0)) if pool.allocator == "torch" else 0
            lines[device]["allocator cache" if pool.allocator == "torch" else f"{pool.allocator}'s pool"] += (
                idle - graphs
            )
            lines[device]["graph pools"] += graphs
        outside = native_lines(ledger, readings[device], reserved) if device in readings else {}
        accounts[device] = Account(max(seen, counted), reserved.total() + lent, {**+lines[device], **outside})
    return accounts
