"""Finds the lines behind suspects: by watching further calls where it can, and from bytecode otherwise."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from types import CodeType, FrameType

from letgo._capture.redaction import redact_lines
from letgo._model import _clock
from letgo._model.graph import Label
from letgo._model.report import Culprit
from letgo._model.suspect import Reference, Suspect
from letgo._tracing.births import ModuleWatch, ThreadWatch, class_birth, copy_birth
from letgo._tracing.bytecode import NAMED
from letgo._tracing.events import Events
from letgo._tracing.holders import HolderWatch, addresses_of
from letgo._tracing.inference import Inference
from letgo._tracing.loops import ClosingWatch, StoreWatch
from letgo._tracing.meters import AllocationWatch, StrayWatch
from letgo._tracing.probes import Pointer, pointers_at
from letgo._tracing.refcounts import RefcountWatch
from letgo._tracing.sightings import Watch
from letgo._tracing.sources import Sources, with_source
from letgo._tracing.tracebacks import RaiseWatch

MAX_TRACED = 8  # suspects; each slows every line
_MAX_CULPRITS = 6

Cut = tuple[Sequence[Reference], int]  # a path, and the place in it


class Search:
    """Put each further call or step between `start` and `stop`, for as long as it is `open`."""

    def __init__(self, suspects: Sequence[Suspect], seconds: float = 20.0, live: bool = True) -> None:
        """Watching slows the program, and ends once it has taken `seconds`."""
        self._suspects, self._seconds, self._live = suspects, seconds, live
        self._executed: dict[int, tuple[CodeType, set[int]]] = {}
        self._inference = Inference(Sources(live), self._executed)
        self._events = Events(self._look, self._look_meanwhile)
        self._watches: dict[tuple[str, object], Watch] = {}  # by fingerprint and purpose
        self._seen: dict[tuple[str, object], list[Culprit]] = {}
        self._refcounts: dict[str, RefcountWatch] = {}  # these go on from one call to the next
        self._rounds = 0

    @property
    def open(self) -> bool:
        """Whether watching another call could tell more."""
        return self._seconds > 0 and bool(self._pending())

    def start(self) -> None:
        pending = self._pending()
        rooted = [suspect for suspect in pending if suspect.shape == "rooted"]
        paths = [path for suspect in rooted for path, _ in _cuts(suspect)]
        live = pointers_at(
            [*(at for path in paths for at in addresses_of(path)), *(at for s in rooted for at in s.siblings)]
        )
        for suspect in pending:
            for purpose, watch in self._watches_for(suspect, live):
                self._watches[suspect.fingerprint, purpose] = watch
        self._events.start()

    def stop(self) -> None:
        self._events.stop()
        watches, self._watches = self._watches, {}
        self._rounds += 1
        for key, watch in watches.items():
            if key not in self._seen and (found := watch.culprits()):
                self._seen[key] = found
            watch.close()

    def close(self) -> None:
        """Let go of the program's code now, and not when this search is collected."""
        self._executed.clear()

    def culprits(self) -> dict[str, tuple[Culprit, ...]]:
        """By fingerprint."""
        found = {}
        for suspect in self._suspects:
            lines: dict[tuple[str, int], Culprit] = {}
            for culprit in self._ranked(suspect):
                lines.setdefault((culprit.file, culprit.line), culprit)
            best = map(with_source, list(lines.values())[:_MAX_CULPRITS])
            found[suspect.fingerprint] = redact_lines(best) if self._live else tuple(best)
        return found

    def _pending(self) -> list[Suspect]:
        settled = {name for name, purpose in self._seen if purpose != "bytes"}
        settled -= {name for name, watch in self._refcounts.items() if watch.waiting}
        wanted = (
            s
            for s in self._suspects[:MAX_TRACED]
            if s.shape != "native" and (s.recurs or (s.shape != "loop" and not self._rounds))
        )
        return [suspect for suspect in wanted if suspect.fingerprint not in settled]

    def _watches_for(self, suspect: Suspect, live: dict[int, Pointer]) -> Iterator[tuple[object, Watch]]:
        if suspect.shape == "unexplained":
            yield "allocation", AllocationWatch(suspect.allocator, suspect.device, suspect.bytes_per_call)
            if suspect.allocator == "malloc":
                yield "refcount", self._refcounts.setdefault(suspect.fingerprint, RefcountWatch(suspect.bytes_per_call))
            return
        if suspect.shape == "stray" and suspect.root is not None:
            yield "stray", StrayWatch(suspect.root.label.type)
        for number, (path, at) in enumerate(_cuts(suspect)):
            holder = live.get(path[at].holder.address)
            if path[at].name == "__traceback__" and holder and issubclass(holder.kind, BaseException):
                yield number, RaiseWatch(holder)
            elif suspect.shape == "rooted":
                yield number, HolderWatch(path, suspect.siblings, suspect.recurs, live)
            elif path[at].via in NAMED:
                yield number, StoreWatch(path[at])
        if suspect.recurs and suspect.root and suspect.root.label.role == "running":
            yield "thread", ThreadWatch()
        if suspect.recurs and suspect.root and suspect.root.label.role == "module" and not _cuts(suspect):
            yield "birth", ModuleWatch()
        if suspect.link and suspect.link.via == "attribute":
            yield "link", StoreWatch(suspect.link)
        if made := _dynamic_class(suspect):
            yield "birth", class_birth(made)
        elif suspect.loop_types and "frame" not in suspect.loop_types:
            yield "closing", ClosingWatch(suspect.loop_types)
        if not made and (module := _copied_module(suspect)):
            yield "birth", copy_birth(module)
        buffer = suspect.path[-1].target if suspect.path else suspect.root
        if self._rounds == 1 and suspect.shape != "loop" and buffer and buffer.label.role == "buffer":
            _, library, device = buffer.label[:3]
            yield "bytes", AllocationWatch("malloc" if device == "cpu" else library, device, buffer.size)

    def _look(self, frame: FrameType, line: int) -> None:
        began, code = _clock.monotonic(), frame.f_code
        ran = self._executed.get(id(code)) or self._executed.setdefault(id(code), (code, set()))
        ran[1].add(line)
        for watch in self._watches.values():
            watch.look(frame, line)
        self._seconds -= _clock.monotonic() - began
        if self._seconds < 0:
            self._events.stop()

    def _look_meanwhile(self, frame: FrameType, line: int) -> None:
        """A busy thread is nearly always interrupted inside `_look`, so the others would hardly ever be seen."""
        for watch in self._watches.values():
            if isinstance(watch, HolderWatch):
                watch.look(frame, line)

    def _ranked(self, suspect: Suspect) -> Iterator[Culprit]:
        def seen(purpose: object) -> list[Culprit]:
            return self._seen.get((suspect.fingerprint, purpose), [])

        made = _dynamic_class(suspect)
        yield from seen("birth")[:1] or (self._inference.definition(made) if made else ())
        yield from (*seen("refcount"), *seen("allocation"), *seen("stray"))
        observed, guessed = [], []
        for number, (path, at) in enumerate(_cuts(suspect)):
            if seen(number):
                # A variable that holds a container becomes part of a loop at the line that fills the container.
                filled = self._inference.fills(path[at]) if suspect.shape == "loop" else []
                observed.append([*filled, *seen(number)])
            elif not made:
                guessed.append(self._inference.for_cut(suspect, path, at))
        closing = seen("closing") or seen("thread") or seen("link")
        if suspect.link and not closing and not observed:  # the chain's head may have been stored once, long ago
            guessed.insert(0, self._inference.for_cut(suspect, [suspect.link], 0))
        if closing and not observed:
            observed, guessed, closing = [closing], [], []
        # Each cut's best line comes before any cut's second.
        yield from (culprit for row in zip_longest(*observed, *guessed) for culprit in row if culprit)
        yield from (*closing[:1], *seen("birth"), *(() if observed else seen("bytes")))
        if not observed and not any(guessed) and not made and suspect.shape == "loop":
            loop = suspect.other_paths[0] if suspect.other_paths else ()
            yield from (
                line
                for at, r in enumerate(loop)
                if r.via in NAMED
                for line in self._inference.for_cut(suspect, loop, at)
            )


def infer_culprits(suspects: Sequence[Suspect], live: bool = True) -> dict[str, tuple[Culprit, ...]]:
    """For when there is no further call to watch."""
    return Search(suspects, live=live).culprits()


def _cuts(suspect: Suspect) -> list[Cut]:
    paths = (*suspect.other_paths, suspect.path) if suspect.shape == "loop" else (suspect.path, *suspect.other_paths)
    cuts: dict[Reference, Cut] = {}
    for path in paths:
        for at, reference in enumerate(path):
            if reference.cut:
                cuts.setdefault(reference, (path, at))
    return list(cuts.values())


def _dynamic_class(suspect: Suspect) -> Label | None:
    """The class, if the loop is the one that every class is part of."""
    loop = suspect.other_paths[0] if suspect.shape == "loop" and suspect.other_paths else ()
    if any(reference.cut and reference.holder.label.role != "class" for reference in loop):
        return None
    return next((reference.holder.label for reference in loop if reference.holder.label.role == "class"), None)


def _copied_module(suspect: Suspect) -> str:
    labels = (reference.holder.label for reference in suspect.path[1:])
    return next((label.module for label in labels if label.role == "namespace" and label.module), "")
