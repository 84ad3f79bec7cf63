"""What a run computed, printed and wrote, and whether another run did the same."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from letgo._capture.digests import UNREADABLE
from letgo._fix.sandbox.plan import Ran
from letgo._fix.texts import ABOUT_TIME, Expected, lines_of
from letgo._launch.witness import SUFFIX
from letgo._model.places import short_path

SERIES = ("losses", "weights", "returned")
STDOUT, STDERR = "stdout", "stderr"
_OWN_MESSAGE = re.compile(r"letgo: .*\n(?: {7}.*\n)*")
_LINE_NUMBER = re.compile(r"(?<=\.py:)\d+|(?<=\", line )\d+|(?<=\w:)\d+(?= - )")  # in tracebacks and logs
_SCRATCH = (
    tempfile.gettempdir(),
    "/dev",
    *(str(Path.home() / name) for name in (".cache", ".nv", ".triton", ".config")),
)


@dataclass(frozen=True)
class Results:
    status: int
    texts: Mapping[str, list[str]]  # the two streams, and each file that was written, by its name
    series: Mapping[str, list[str]]  # digests, in order
    variables: Mapping[str, str]  # at exit
    used_gpu: bool = False
    was_stopped: bool = False


def read_results(ran: Ran, records: Path, root: Path, ignored: Sequence[re.Pattern[str]]) -> Results:
    processes = [_read_notes(path) for path in records.glob(f"*{SUFFIX}")]
    processes.sort(key=lambda notes: (notes["rank"], [notes[kind] for kind in SERIES]))
    streams = {STDOUT: ran.stdout, STDERR: _LINE_NUMBER.sub("N", _OWN_MESSAGE.sub("", ran.stderr))}
    texts = {name: lines_of(text, ignored) for name, text in streams.items()}
    if sum(any(notes[kind] for kind in SERIES) for notes in processes) > 1:  # ranks print in any order
        texts = {name: sorted(lines) for name, lines in texts.items()}
    for path, text in sorted(ran.written.items()):
        is_cache = "__pycache__" in path or (path.startswith(_SCRATCH) and not Path(path).is_relative_to(root))
        if not is_cache and not any(pattern.search(path) for pattern in ignored):
            # A name may have the time in it.
            texts.setdefault(re.sub(r"\d+", "#", short_path(path)), []).extend(lines_of(text, ignored))
    variables = {
        f"{name}{f' on rank {rank}' * (rank != '0')}": value
        for notes in processes
        for rank in notes["rank"][:1]
        for text in notes["variables"]
        for name, value in json.loads(text).items()
    }
    series = {kind: [value for notes in processes for value in notes[kind]] for kind in SERIES}
    return Results(ran.status, texts, series, variables, any(notes["gpu"] for notes in processes))


def _read_notes(path: Path) -> dict[str, list[str]]:
    notes = defaultdict(list, rank=[path.name.partition("-")[0]])
    for line in path.read_text(encoding="ascii").split("\n")[:-1]:  # a killed worker may leave half a line
        kind, value = json.loads(line)
        notes[kind].append(value)
    return notes


class Baseline:
    """What two runs of the original agree on. The rest varies by itself."""

    def __init__(self, one: Results, other: Results) -> None:
        self._one, self._other = one, other
        self._texts = {
            name: Expected.of(one.texts[name], other.texts[name]) for name in one.texts if name in other.texts
        }
        shared = [name for name in one.variables if name in other.variables and one.variables[name] != UNREADABLE]
        self._variables = {name: one.variables[name] for name in shared if one.variables[name] == other.variables[name]}
        self._unsteady = [name for name in shared if name not in self._variables]

    def doubt(self) -> str:
        """Why an edit's results could not be told from the original's."""
        one, other = self._one, self._other
        for kind in SERIES:
            if one.series[kind] != other.series[kind]:
                return f"the {_named(kind)} differ between two runs of the original"
        if set(one.series["weights"]) - {UNREADABLE} and set(one.series["losses"]) - {UNREADABLE}:
            return ""
        for name in self._unsteady:
            if re.match(r"\S+\[[\d, ]*\] ", one.variables[name]) and not ABOUT_TIME.search(name):  # an array's digest
                return f"`{name}` differs between two runs of the original"
        if not any(text.has_steady_figures for text in self._texts.values()) and not any(one.series.values()):
            for line in (line for text in self._texts.values() for line in text.unexplained):
                return f"the output varies by itself, as in `{line.strip()[:100]}`; --ignore REGEX passes over a line"
        if one.was_stopped and not any(self.compared().values()):
            return "the program printed and computed nothing that can be compared within these steps"
        return ""

    def difference(self, edited: Results, altered: Collection[str] = ()) -> str:
        """`altered` names the containers that the edits are meant to change."""
        return next(self._differences(edited, altered), "")

    def compared(self) -> dict[str, int]:
        streams = [text for name, text in self._texts.items() if name in (STDOUT, STDERR)]
        return {
            "lines": sum(len(text.required) for text in streams),
            **{kind: sum(value != UNREADABLE for value in values) for kind, values in self._one.series.items()},
            "variables": len(self._variables),
            "files": len(self._texts) - len(streams),
        }

    def _differences(self, edited: Results, altered: Collection[str]) -> Iterator[str]:
        for kind in SERIES:
            if edited.series[kind] != self._one.series[kind]:
                yield f"the {_named(kind)} change"
        for name, expected in self._texts.items():
            if name not in edited.texts:
                yield f"{name} is no longer written"
            elif difference := expected.difference(edited.texts[name]):
                yield f"{name} changes" if "\0" in difference else f"{name} {difference}"
        if self._one.texts.keys() == self._other.texts.keys():
            yield from (f"{name} is written too" for name in edited.texts.keys() - self._texts.keys())
        for name, value in self._variables.items():
            if edited.variables.get(name, value) != value and not set(re.findall(r"\w+", name)) & set(altered):
                yield f"`{name}` ends with another value"


def _named(kind: str) -> str:
    return "returned values" if kind == "returned" else kind
