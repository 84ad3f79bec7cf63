"""What an observer saw of one cause of held memory: numbers and facts, with no verdict and no wording."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeVar

from letgo._model.graph import Node
from letgo._model.report import Culprit
from letgo._model.series import Series, Trend
from letgo._model.suspect import Reference, Suspect

# cycle: only a loop holds it. root: a named root reaches it. unknown: native code, or a source that shows no holders.
Holder = Literal["cycle", "root", "unknown"]


@dataclass(frozen=True)
class Fact:
    """Something that only some observations have. The kinds are in `facts.py`."""


@dataclass(frozen=True)
class LevelsOff(Fact):
    """A fact by which a steady rise will end."""


@dataclass(frozen=True)
class Uncollectable(Fact):
    """Not even gc.collect() frees the cycle."""

    reason: str  # "frozen" or "native"


F = TypeVar("F", bound=Fact)


@dataclass(frozen=True)
class Cut:
    """How the bytes are held. The references to remove are those marked `cut`."""

    path: tuple[Reference, ...]  # from the root or loop to what is held
    other_paths: tuple[tuple[Reference, ...], ...] = ()  # each loop with a cut in it, or each further root's path
    root: Node | None = None  # None for a loop
    pattern: str = ""  # the mistake that the references show, such as "bound_method"; it selects the fix
    name: str = ""  # of the variable, attribute or container at the cut
    entries: int = 0  # how many entries of a container the marked reference stands for
    frames: int = 0  # how many running frames have the marked local
    bytes_freed: int | None = None  # by removing the references, as a replay of reference counting shows

    @property
    def marked(self) -> Reference | None:
        return next((reference for reference in self.path if reference.cut), None)


@dataclass(frozen=True)
class Observation:
    fingerprint: str
    device: str
    bytes_held: int
    holder: Holder = "unknown"
    series: Series | None = None  # None where there was one reading, or none to compare
    trend: Trend = field(default_factory=Trend)
    cut: Cut | None = None
    culprits: tuple[Culprit, ...] = ()
    facts: tuple[Fact, ...] = ()
    suspect: Suspect = field(default_factory=lambda: Suspect("", "native"))  # what tracing needs to find the line

    def fact(self, kind: type[F]) -> F | None:
        return next((fact for fact in self.facts if isinstance(fact, kind)), None)

    def has(self, *kinds: type[Fact]) -> bool:
        return any(isinstance(fact, kinds) for fact in self.facts)

    def with_facts(self, *facts: Fact | None) -> Self:
        return replace(self, facts=(*self.facts, *filter(None, facts)))

    def with_freed(self, size: int | None) -> Self:
        return replace(self, cut=self.cut and replace(self.cut, bytes_freed=size))

    @property
    def grows(self) -> bool:
        """There is more at each step, with no end in sight. For a cycle: it is made again and again."""
        return self.trend.lasting and not self.has(LevelsOff)

    @property
    def bytes_per_call(self) -> int | None:
        return self.trend.rate or None if self.grows and self.trend.counted else None

    @property
    def bytes_freed(self) -> int | None:
        return self.cut.bytes_freed if self.cut else None

    @property
    def freed_by_gc(self) -> bool:
        return self.holder == "cycle" and not self.has(Uncollectable)
