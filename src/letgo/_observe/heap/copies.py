"""Finds the holders whose objects a forked process has copied from its parent, though it only reads them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from letgo._graph.reachability import Reachability
from letgo._graph.tally import OBJECTS, PoolSelection
from letgo._judge.policy import MIN_NOTED_COPY_BYTES
from letgo._model.facts import CopiedOnWrite
from letgo._model.host import HostMemory
from letgo._model.observation import Observation
from letgo._model.series import Trend
from letgo._observe.heap.sites import Cause, Site, cause_of, observe_site


def observe_copies(host: HostMemory | None, reach: Reachability) -> Iterator[Observation]:
    """One capture is enough, since the copies stay after they have stopped growing."""
    if not host or not host.copied:
        return
    nodes, sites = reach.links.nodes, defaultdict[Cause, dict[int, int]](dict)
    for bulk in reach.links.having("objects"):
        if nodes[bulk].address in host.copied and (edge := reach.parent.get(bulk)):
            sites[cause_of(reach, edge.source)][bulk] = edge.source
    for cause, holders in sites.items():
        copied = sum(host.copied[nodes[bulk].address] for bulk in holders)
        if copied >= MIN_NOTED_COPY_BYTES:
            site = Site(reach, list(holders.values()), list(holders))
            seen = observe_site(site, (*cause, "copied"), PoolSelection("cpu", (OBJECTS,)), grows=False)
            whole = CopiedOnWrite(seen.bytes_held)
            yield replace(seen.with_freed(None), bytes_held=copied, trend=Trend("lasting", 0), facts=(whole,))
