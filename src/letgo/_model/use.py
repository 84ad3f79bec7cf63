"""What a program's source says about memory that grows."""

import re
from dataclasses import dataclass
from typing import Literal

from letgo._model.observation import Fact
from letgo._model.suspect import Reference

Reads = Literal[
    "unknown",
    "never",  # the program only adds to it
    "labels",  # it takes only the best of each row, which each batch could have given alone
    "picks",  # it chooses an entry, or reads only what lies beside the buffers, such as a score
    "later",  # it goes on to read all of it
    "runs",  # it calls each entry while it adds more
    "result",  # a library gathers it, for a call whose result the program uses
]


@dataclass(frozen=True)
class Use(Fact):
    reads: Reads = "unknown"
    trimmed: bool = False  # the program keeps the container within a limit
    limit: int = 0  # in entries; 0 where it could not be read
    never_backward: bool = False  # no backward pass starts from what is kept
    fresh: tuple[str, ...] = ()  # the variables on the path whose new value does not depend on the old one


def length_at(cut: Reference) -> int:
    """Of the container that the reference is an entry of, or of the tensor or container that it names."""
    if cut.via in ("item", "value", "key", "member"):
        return cut.source.size
    rows = re.search(r"\[(\d+)", cut.target.label.name) if cut.target.label.role == "array" else None
    return int(rows[1]) if rows else cut.target.size
