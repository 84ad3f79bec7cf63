"""What analysis tells tracing about a finding, so that tracing can find its line."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from letgo._model.graph import Node, Via


class Reference(NamedTuple):
    """An edge with its plumbing folded in."""

    holder: Node  # as a programmer sees it: the instance, not its __dict__
    source: Node  # the object that the reference is really in
    via: Via
    name: str
    target: Node
    hidden: bool = False
    cut: bool = False
    repeats: int = 1  # how many like references in a row it stands for

    @property
    def is_gradient(self) -> bool:
        return self.name == "grad" and self.via == "native"


@dataclass(frozen=True)
class Suspect:
    fingerprint: str
    shape: Literal["loop", "rooted", "stray", "unexplained", "native"]  # native: the ledger has its line
    path: tuple[Reference, ...] = ()  # from the root or loop to what is held
    other_paths: tuple[tuple[Reference, ...], ...] = ()  # each loop with a cut in it, or each further root's path
    root: Node | None = None
    loop_types: tuple[str, ...] = ()  # round the first loop, plumbing included, where the collector sees all of it
    siblings: tuple[int, ...] = ()  # the addresses of other containers that the cut runs through
    link: Reference | None = None  # where what grows is a chain, the reference from one object to the next
    recurs: bool = False
    allocator: str = ""  # whose counter rose, where no object is to be seen
    device: str = ""
    bytes_per_call: int = 0
