"""The lines of a device's account that no framework knows of."""

from collections import Counter
from collections.abc import Iterable, Mapping

from letgo._model.ledger import Ledger, Reading, Site
from letgo._model.report import Account
from letgo._observe.native.origins import origin_of

OTHERS = "other processes"
_UNTOLD, _UNSEEN = "context, other processes and unexplained", "context and native allocations"
_EARLIER = "context and earlier native allocations"
UNRECORDED = frozenset({"context", "unexplained", _UNTOLD, _UNSEEN, _EARLIER})  # no allocation call stands behind them


def native_lines(ledger: Ledger, reading: Reading, reserved: Mapping[str, int]) -> dict[str, int]:
    """Lines that, with what frameworks have `reserved` and what buffers cover, add up to the driver's figure."""
    sites = [site for site in ledger.sites if site.device == reading.device]
    lines = _allocation_lines(sites, reading, reserved)
    if ledger.state == "recording":
        lines["driver's rounding to 2 MiB"] = reading.rounding
        lines["context"] = reading.context
    if reading.used:
        lent = sum(site.covered for site in sites if not site.allocator)
        rest = (reading.process or reading.used) - sum(reserved.values()) - lent - sum(lines.values())
        # The driver moves managed memory on demand, and does not say how much is here.
        managed = sum(_bare(site) for site in sites if site.kind == "managed" and site.allocator not in reserved)
        lines["managed memory, at most"] = max(0, min(managed, rest))
        lines[OTHERS] = max(0, reading.used - reading.process) if reading.process else 0
        lines[_rest(ledger, reading)] = rest - lines["managed memory, at most"]
    return {name: size for name, size in lines.items() if size}


def ledger_account(ledger: Ledger, reading: Reading) -> Account:
    """For a program with no framework."""
    sites = [site for site in ledger.sites if site.device == reading.device and site.kind != "managed"]
    allocated = sum(site.read_size for site in sites)
    pooled = sum(site.read_size for site in sites if site.pool in reading.pools)
    reserved = allocated + reading.rounding + reading.graphs + max(0, sum(reading.pools.values()) - pooled)
    return Account(allocated, reserved, native_lines(ledger, reading, {}))


def torch_pools(sites: Iterable[Site]) -> set[int]:
    """With cudaMallocAsync torch's counters are those of the driver's pool, whoever allocates from it."""
    return {site.pool for site in sites if site.torch and site.pool}


def _allocation_lines(sites: list[Site], reading: Reading, reserved: Mapping[str, int]) -> dict[str, int]:
    counted = torch_pools(sites) if "torch" in reserved else set()
    libraries: Counter[str] = Counter()
    frameworks: Counter[str] = Counter()
    idle = Counter({pool: size for pool, size in reading.pools.items() if pool not in counted})
    for site in sites:
        if site.kind == "managed" or site.pool in counted or not site.read_size:
            continue
        idle[site.pool] -= site.read_size
        if site.allocator in reserved:
            frameworks[site.allocator] += site.read_size
        else:
            libraries[origin_of(site).library] += _bare(site)
    lines = {f"native: {library}": size for library, size in libraries.most_common()}
    for name, size in frameworks.items():
        lines[f"native: {name}, outside its pool"] = max(0, size - reserved[name])
    lines["driver's pools, unused"] = sum((+idle).values())
    lines["driver's graph memory"] = reading.graphs
    return lines


def _bare(site: Site) -> int:
    return max(0, site.read_size - site.covered)


def _rest(ledger: Ledger, reading: Reading) -> str:
    if not reading.process:
        return _UNTOLD
    if ledger.state != "recording":
        return _UNSEEN
    return _EARLIER if ledger.late else "unexplained"
