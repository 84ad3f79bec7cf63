"""Which exhibits fit on the page, when there are many ranks."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from letgo._model.report import Report
from letgo._render.html.phrases import clip

MAX_VIEWS = 16


class Exhibit(Protocol):
    @property
    def rank(self) -> int: ...
    @property
    def device(self) -> str: ...


E = TypeVar("E", bound=Exhibit)


class Selection:
    """Orders the devices of all ranks: one for each error, then the fullest."""

    def __init__(self, report: Report) -> None:
        exhibits = report.exhibits
        self._allocated = {(total.rank, total.device): total.allocated for total in exhibits.ranks}
        self._errors: dict[tuple[int, str], int] = {}
        for index, finding in enumerate(report.findings):
            if finding.severity == "error" and finding.ranks:
                rank = max(finding.ranks, key=lambda rank: self._allocated.get((rank, finding.device), 0))
                self._errors.setdefault((rank, finding.device), index)
        drawn: list[Exhibit] = [*exhibits.timelines, *exhibits.segments, *exhibits.breakdowns]
        self._many = len({item.rank for item in drawn} | {process.rank for process in report.processes}) > 1

    def views(self, exhibits: Sequence[E]) -> tuple[list[tuple[str, list[E]]], int]:
        """The exhibits under the title of their device, and the number of devices left out."""
        groups: dict[tuple[int, str], list[E]] = {}
        for exhibit in exhibits:
            groups.setdefault((exhibit.rank, exhibit.device), []).append(exhibit)
        keys = sorted(groups, key=self._priority)
        return [(self._title(*key), groups[key]) for key in keys[:MAX_VIEWS]], max(len(keys) - MAX_VIEWS, 0)

    def _priority(self, key: tuple[int, str]) -> tuple[float, bool, int, int]:
        return self._errors.get(key, float("inf")), key[1] == "cpu", -self._allocated.get(key, 0), key[0]

    def _title(self, rank: int, device: str) -> str:
        return clip(f"rank {rank}, {device}" if self._many else device)
