"""What a kind of file is, and the reading of many files of which some may be bad."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from letgo._model.capture import Capture
from letgo._model.errors import ForeignFileError, InputError
from letgo._model.report import Limit, Report

T = TypeVar("T")

MAX_NAMED = 3


@dataclass
class Batch:
    """One run of `letgo report`."""

    named: frozenset[str]  # the files given by name, and not found in a folder
    progress: Callable[[str], None]
    unwritten: Sequence[Capture] = ()  # the supervisor's records, where the disk would not take them
    refused: list[InputError] = field(default_factory=list)
    unwatched: Report | None = None  # on a command that left only its outcome
    endings: tuple[Limit, ...] = ()  # of such commands, where they failed

    def load(self, paths: Iterable[str], read: Callable[[str], T]) -> Iterator[tuple[str, T]]:
        """One cut-off rank must not cost the report on the others."""
        for path in paths:
            try:
                yield path, read(path)
            except InputError as error:
                if isinstance(error, ForeignFileError) and path in self.named:
                    raise
                self.refused.append(error)

    def limits(self) -> Iterator[Limit]:
        yield from self.endings
        for foreign, code, lead in (False, "unreadable_files", "Left out:"), (True, "other_files", "Passed over:"):
            if errors := [str(error) for error in self.refused if isinstance(error, ForeignFileError) == foreign]:
                more = f"; and {len(errors) - MAX_NAMED:,} more" if errors[MAX_NAMED:] else ""
                yield Limit(code, f"{lead} {'; '.join(errors[:MAX_NAMED])}{more}.", inconclusive=not foreign)


@dataclass(frozen=True)
class FileKind:
    suffixes: tuple[str, ...]  # which files of a folder are read
    magic: bytes  # how such a file starts, whatever its name
    reports: Callable[[Sequence[str], Batch], Iterable[Report]]  # one report for each process
