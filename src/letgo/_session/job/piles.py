"""What a job's recorder remembers of growing holders: how the source uses them, and the captures that prove a pile."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from letgo._judge.rules import is_certain, is_wasted
from letgo._model import facts
from letgo._model.capture import Capture
from letgo._model.observation import Observation
from letgo._model.use import Use
from letgo._observe.lines import Culprits
from letgo._observe.uses import with_uses
from letgo._tracing.uses import use_of_ownerless, uses_of

_MAX_READINGS = 4  # of the source for one holder, each from another moment of the program


class PileMemory:
    def __init__(self) -> None:
        self.uses: dict[str, Use] = {}
        self.times: tuple[float, ...] = ()  # of the captures that show the largest certain pile
        self._readings: Counter[str] = Counter()
        self._size, self._outlasts_steps = 0, False

    def read_uses(self, observations: Sequence[Observation]) -> None:
        """Where a library fills the holder, the answer depends on the line that the program is in."""
        rising = [seen for seen in observations if seen.holder == "root" and self._is_open(seen)]
        suspects = {seen.fingerprint: seen.suspect for seen in sorted(rising, key=lambda seen: -seen.bytes_held)}
        for name, use in uses_of(list(suspects.values())).items() if suspects else ():
            self._readings[name] += 1
            old = self.uses.get(name, use)
            reads = old.reads if use.reads == "unknown" else use.reads
            self.uses[name] = replace(use, reads=reads, never_backward=old.never_backward and use.never_backward)

    def read_lines(self, ownerless: Culprits) -> None:
        """Of memory with no holder, only the line that allocates it can say what it is for."""
        for name, lines in ownerless.items():
            reading = f"{name} {bool(lines)}"  # a line overrules what was guessed without one
            is_open = not self._readings[reading] or self.uses[name].reads == "unknown"
            if is_open and self._readings[reading] < _MAX_READINGS:
                self._readings[reading] += 1
                self.uses[name] = use_of_ownerless(lines)

    def note_piles(self, observations: Sequence[Observation], series: Sequence[Capture]) -> list[Observation]:
        """Returns those that are leaks whatever the program does next."""
        certain = [seen for seen in with_uses(observations, self.uses) if is_certain(seen)]
        if certain and (size := max(seen.bytes_held for seen in certain)) > self._size:
            self.times, self._size = tuple(capture.time for capture in series), size
            self._outlasts_steps = any(is_wasted(seen) and seen.has(facts.BetweenSteps) for seen in certain)
        return certain

    def on_steps_resumed(self) -> None:
        if not self._outlasts_steps:
            self.times, self._size = (), 0

    def _is_open(self, seen: Observation) -> bool:
        is_rising = seen.grows or (seen.has(facts.Sampled) and seen.trend.state == "unsettled")
        return is_rising and self._readings[seen.fingerprint] < (_MAX_READINGS if seen.grows else 1)
