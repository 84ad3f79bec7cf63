"""A steady rise in what the system counts, of the process or of its children, that the heap does not explain."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from letgo._judge import policy
from letgo._model import facts
from letgo._model.host import FILES, MALLOC_FREE, PINNED, RESIDENT, REST, SHARED, HostMemory
from letgo._model.observation import Observation
from letgo._model.report import fingerprint
from letgo._model.series import Series
from letgo._model.suspect import Suspect
from letgo._observe.heap.heaps import Heaps
from letgo._observe.heap.host_account import malloc_lines
from letgo._observe.heap.unattributed import divided
from letgo._observe.ownership import credit, gained
from letgo._observe.trend import trend_of, uncounted


def is_host_rise(series: Series) -> bool:
    """Whether a job's host memory with no holder rises steadily, and by more than libraries' caches take."""
    sizes = series.sizes
    # One short interval gains little, and still shows the same rate.
    rates = series.rates if series.counted and len(set(series.steps)) == len(sizes) > policy.INTERVALS else []
    is_even = bool(rates) and max(rates) <= policy.MAX_EVEN_RATIO * min(rates)
    is_steady = is_even or trend_of(uncounted(sizes), policy.MIN_JOB_HOST_GAIN).lasting
    return is_steady and sizes[-1] - sizes[0] >= policy.MIN_JOB_HOST_BYTES


def with_resident_rise(observations: list[Observation], heaps: Heaps) -> list[Observation]:
    """Give the rise to the objects that probably cause it, or else an observation of its own."""
    if not (hosts := _hosts(heaps)):
        return observations
    with_files = _maps_more_files(hosts, heaps)
    series = heaps.series(_unexplained(host) + host.files * with_files for host in hosts)
    trend, size = trend_of(series), series.sizes[-1] - series.sizes[0]
    if not (trend.lasting and is_host_rise(series)):
        return observations
    explained = sum(seen.trend.rate for seen in observations if seen.device == "cpu" and seen.trend.lasting)
    line = _line_of_rise(heaps, hosts, size, with_files)
    if line is None or explained >= policy.MAX_EXPLAINED_SHARE * trend.rate:
        return observations
    rise, share = facts.ResidentRise(line, trend.rate), facts.NativeShare("cpu", size, trend)
    if owned := _with_owners(share, line, observations):
        return [
            new if new is old else replace(new.with_freed(None), series=series).with_facts(_beside(rise, old))
            for old, new in zip(observations, owned, strict=True)
        ]
    name = fingerprint("unexplained", RESIDENT, line)
    suspect = Suspect(name, "unexplained", recurs=True, allocator=RESIDENT, device="cpu", bytes_per_call=trend.rate)
    return [*observations, Observation(name, "cpu", size, series=series, trend=trend, facts=(rise,), suspect=suspect)]


def observe_children(heaps: Heaps) -> Iterator[Observation]:
    """Those that live through all the steps compared. With no steps, a child's rise is simply its work."""
    readings: dict[tuple[str, int], list[int]] = defaultdict(list)
    for host in _hosts(heaps) if heaps.counted else ():
        for child in host.children:
            readings[child.name, child.pid] += [] if child.is_watched else [child.private]
    lasting = {key: sizes for key, sizes in readings.items() if len(sizes) == len(heaps.compared)}
    for executable in dict.fromkeys(name for name, _ in lasting):
        own = {pid: sizes for (name, pid), sizes in lasting.items() if name == executable and sizes[-1] > sizes[0]}
        series: Series = heaps.series(map(sum, zip(*own.values(), strict=True)))
        if own and is_host_rise(series) and (trend := trend_of(series)).lasting:
            name, size = fingerprint("child", executable), series.sizes[-1] - series.sizes[0]
            seen = Observation(
                name, "cpu", size, series=series, trend=trend, suspect=Suspect(name, "native", recurs=True)
            )
            yield seen.with_facts(facts.InChildren(executable, tuple(own)))


def _beside(rise: facts.ResidentRise, holder: Observation) -> facts.ResidentRise:
    return replace(rise, own_rates=tuple(holder.series.rates if holder.series else ()))


def _hosts(heaps: Heaps) -> list[HostMemory]:
    hosts = [host for at in heaps.compared if (host := heaps.captures[at].host)]
    return hosts if len(hosts) == len(heaps.compared) > 2 else []


def _unexplained(host: HostMemory) -> int:
    return host.anonymous + host.swapped + host.shared - host.objects - host.touched_arrays - host.shared_arrays


def _maps_more_files(hosts: Sequence[HostMemory], heaps: Heaps) -> bool:
    """Reading on through a mapped data set only fills the page cache, which the kernel takes back."""
    counts = heaps.series(host.file_mappings for host in hosts)
    return heaps.counted and min(counts.rates) * policy.LONGEST_PERIOD >= 1


def _line_of_rise(heaps: Heaps, hosts: Sequence[HostMemory], size: int, with_files: bool) -> str | None:
    """None where pages that were mapped before are being touched, as a replay buffer's are. That has an end."""
    first, last = (
        malloc_lines(heaps.captures[heaps.compared[at]], hosts[at])
        | {PINNED: hosts[at].pinned, FILES: hosts[at].files * with_files}
        | {SHARED: hosts[at].shared - max(hosts[at].pinned, hosts[at].shared_arrays)}
        for at in (0, -1)
    )
    gains = {name: last[name] - first[name] for name in last}
    gains[REST] = size - sum(gains.values())
    line = max(gains, key=gains.__getitem__)
    is_new = hosts[-1].mapped - hosts[0].mapped >= policy.MAX_EXPLAINED_SHARE * gains[line]
    return line if is_new or line not in (SHARED, FILES, REST) else None


def _with_owners(share: facts.NativeShare, line: str, observations: list[Observation]) -> list[Observation] | None:
    growing = [at for at, seen in enumerate(observations) if seen.grows and seen.holder != "cycle"]
    if line != MALLOC_FREE:
        return divided(share, growing, observations)
    # Each small block that stays may land in the hole of a large one, which is then too small to be used again.
    counts = {at: count for at in growing if (count := gained(observations[at]).arrays)}
    most = max(counts, key=counts.__getitem__, default=None)
    return (
        None if most is None else [credit(seen, share) if at == most else seen for at, seen in enumerate(observations)]
    )
