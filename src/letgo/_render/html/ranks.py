"""The ranks side by side, and the processes behind them."""

from dataclasses import dataclass
from typing import Any

from letgo._model.exhibits import RankTotal
from letgo._model.ranks import format_ranks
from letgo._model.report import Process, Report
from letgo._render.html.phrases import clip, counted

MAX_BARS, MAX_KINDS, MAX_HOSTS = 16384, 4, 3


@dataclass(frozen=True)
class Setup:
    """The processes that ran the same versions."""

    ranks: str
    hosts: str
    versions: str


def rank_charts(report: Report) -> dict[str, Any]:
    """One chart for each kind of device, since host and GPU bytes do not compare."""
    failing = {rank for finding in report.findings if finding.severity == "error" for rank in finding.ranks}
    kinds: dict[str, list[RankTotal]] = {}
    for total in report.exhibits.ranks:
        kinds.setdefault(total.device.partition(":")[0], []).append(total)
    compared = sorted((kind for kind in kinds if len({t.rank for t in kinds[kind]}) > 1), key=lambda k: k == "cpu")
    views = []
    for kind in compared[:MAX_KINDS]:
        fullest = sorted(kinds[kind], key=lambda total: -total.allocated)[:MAX_BARS]
        totals = sorted(fullest, key=lambda total: (total.rank, total.device))
        bars = [[t.rank, clip(t.device, 40), t.allocated, t.reserved, int(t.rank in failing)] for t in totals]
        views.append({"title": clip(kind), "bars": bars, "of": len(kinds[kind])})
    return {"views": views, "omitted": max(len(compared) - MAX_KINDS, 0)}


def setups_of(report: Report) -> list[Setup]:
    groups: dict[str, list[Process]] = {}
    for process in report.processes:
        versions = ", ".join(f"{name} {version}" for name, version in process.versions.items())
        if versions or process.host:
            groups.setdefault(versions, []).append(process)
    setups = []
    for versions, processes in groups.items():
        hosts = list(dict.fromkeys(process.host for process in processes if process.host))
        named = ", ".join(hosts) if len(hosts) <= MAX_HOSTS else counted(len(hosts), "host")
        setups.append(Setup(format_ranks(sorted({process.rank for process in processes})), named, versions))
    return setups
