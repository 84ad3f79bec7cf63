"""What came of `letgo fix`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from letgo._edits.changes import Change
from letgo._fix.leads import Lead
from letgo._fix.project import install_folder


@dataclass(frozen=True)
class Figure:
    measure: Literal["peak", "held"]  # held: by all that a leak check reports
    device: str
    before: int
    after: int


@dataclass(frozen=True)
class Attempt:
    """An edit that was kept, with its figures, or rejected, with its reason."""

    lead: Lead
    action: str
    title: str
    file: str
    line: int  # in the file as it was
    figures: Sequence[Figure] = ()
    reason: str = ""
    was_run: bool = False


@dataclass(frozen=True)
class Outcome:
    kept: Sequence[Attempt] = ()
    rejected: Sequence[Attempt] = ()
    remaining: Sequence[Lead] = ()
    changes: Sequence[Change] = ()
    compared: Mapping[str, int] = field(default_factory=dict)
    doubt: str = ""  # why nothing could be verified
    notes: Sequence[str] = ()
    runs: int = 0
    is_applied: bool = False

    @property
    def own_changes(self) -> list[Change]:
        return [change for change in self.changes if not install_folder(change.path)]

    @property
    def upstream_changes(self) -> list[Change]:
        return [change for change in self.changes if install_folder(change.path)]

    @property
    def verdict(self) -> Literal["pass", "fail", "inconclusive"]:
        """What is mended in a package is still there for the user."""
        return "inconclusive" if self.doubt else "fail" if self.remaining or self.upstream_changes else "pass"
