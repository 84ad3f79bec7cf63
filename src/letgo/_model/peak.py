"""What a peak is made of, and the edits that would lower it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from letgo._model.exhibits import Band
from letgo._model.history import Frame

Category = Literal["parameters", "gradients", "optimizer", "activations", "temporaries", "other", "unknown"]
Cause = Literal["held_past_use", "needless_graph", "idle", "temporary"]
Action = Literal["delete", "set_none", "drop", "zero_grad", "no_grad", "grad_if_training", "move", "offload", "chunk"]
Position = Literal["after", "before", "around", "decorate"]


class Extent(NamedTuple):
    """A piece of source, counted as `ast` does."""

    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True)
class Edit:
    """A change to one statement, as data."""

    action: Action
    file: str
    function: str
    position: Position
    statement: Extent  # for "decorate", the function's definition
    names: tuple[str, ...] = ()  # variables; for "drop" and "offload", expressions; for "zero_grad", the optimizer
    call: Extent | None = None  # the part of the statement that needs no graph
    target: Extent | None = None  # for "move", the statement to go before; for "offload", the next use


@dataclass(frozen=True)
class Holder:
    name: str
    size: int
    category: Category


@dataclass(frozen=True)
class Fit:
    """What would fit, from replays of the same run."""

    scaled: int  # the bytes of the peak that grow with the batch
    batch: int | None = None
    capacity: int | None = None
    factor: float | None = None  # by which the batch could grow within the capacity
    block: str = ""  # the repeated module
    checkpointed: int = 0  # the fall of the peak if each such block were checkpointed

    @property
    def largest_batch(self) -> int | None:
        return None if self.batch is None or self.factor is None else int(self.batch * self.factor)


@dataclass(frozen=True)
class Picture:
    """The step around a peak. Positions count allocations, and the bands stack."""

    positions: tuple[int, ...]
    bands: tuple[Band, ...]
    wasted: tuple[tuple[int, ...], ...]  # of each band, what the edits would take away
    after: tuple[int, ...]  # the total once the edits are made
    places: tuple[str, ...]  # the line that is running
    top: int  # the index of the peak


@dataclass(frozen=True)
class Peak:
    device: str
    size: int
    at: Frame
    holders: tuple[Holder, ...]  # largest first; they add up to the size
    work: str = ""  # the operator or autograd node that was running
    source: str = ""  # the text of the line
    rank: int = 0
    saved: int = 0  # by all the findings' edits together
    fit: Fit | None = None
    picture: Picture | None = None
