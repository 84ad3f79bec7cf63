"""A finding as `fix` reads it from a JSON report: its pattern, lines and references, and none of its prose."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from letgo._formats.records import from_plain
from letgo._model.peak import Edit
from letgo._model.report import Culprit, Link


@dataclass(frozen=True)
class Lead:
    kind: str
    severity: str
    device: str
    fingerprint: str
    bytes_held: int
    summary: str = ""  # shown, and never read
    fix: str = ""
    pattern: str | None = None
    cause: str | None = None
    suppressed: bool = False
    culprits: tuple[Culprit, ...] = ()
    links: tuple[Link, ...] = ()
    edits: tuple[Edit, ...] = ()

    @property
    def is_leak(self) -> bool:
        return self.kind != "peak"

    @property
    def cuts(self) -> list[Link]:
        return [link for link in self.links if link.cut]

    @property
    def beyond_cut(self) -> tuple[Link, ...]:
        """The references that follow the last cut."""
        return self.links[max((at + 1 for at, link in enumerate(self.links) if link.cut), default=0) :]


def lead_of(finding: Mapping[str, Any], locate: Callable[[str], str]) -> Lead:
    """`locate` gives the user's file for a name that the run used."""
    lead: Lead = from_plain(Lead, finding, "a finding")
    return replace(
        lead,
        culprits=tuple(replace(one, file=locate(one.file)) for one in lead.culprits),
        links=tuple(replace(one, file=one.file and locate(one.file)) for one in lead.links),
        edits=tuple(replace(one, file=locate(one.file)) for one in lead.edits),
    )
