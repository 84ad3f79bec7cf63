"""Traces a few steps or ticks of the job for the lines behind its suspects."""

from collections import Counter
from collections.abc import Sequence

from letgo._model.report import Culprit
from letgo._model.suspect import Suspect
from letgo._tracing.search import Search

# The steps of each round, for the first attempt and the second: a leak may come once in many steps.
_ATTEMPTS = ((1, 4, 16), (64, 256))
_SECONDS = 3.0  # that tracing may add to the job in one attempt


class LineSearch:
    def __init__(self) -> None:
        self.culprits: dict[str, tuple[Culprit, ...]] = {}
        self._steps_left = 0  # in the round that is being traced
        self._attempts: Counter[str] = Counter()
        self._search: Search | None = None
        self._rounds: list[int] = []
        self._ownerless: dict[str, str] = {}  # fingerprint → device

    @property
    def active(self) -> bool:
        return self._search is not None

    @property
    def ownerless(self) -> dict[str, tuple[Culprit, ...]]:
        """The lines of the suspects that have no holder, where any are known."""
        return {name: self.culprits.get(name, ()) for name in self._ownerless}

    def count_down(self) -> bool:
        """Call it at each step. True once the round that is being traced should end."""
        self._steps_left -= self.active
        return self.active and self._steps_left <= 0

    def has_seen(self, fingerprint: str) -> bool:
        return any(culprit.evidence != "inferred" for culprit in self.culprits.get(fingerprint, ()))

    def begin(self, suspects: Sequence[Suspect]) -> None:
        names = {s.fingerprint for s in suspects if self._attempts[s.fingerprint] < len(_ATTEMPTS)}
        wanted = [s for s in suspects if s.fingerprint in names and not self.has_seen(s.fingerprint)]
        self._ownerless |= {s.fingerprint: s.device for s in wanted if s.shape == "unexplained"}
        # The same bytes may show first in the resident size, and then in malloc's total.
        known = {self._ownerless[name]: lines for name, lines in self.ownerless.items() if lines}
        self.culprits = {name: known[at] for name, at in self._ownerless.items() if at in known} | self.culprits
        search = Search(wanted, _SECONDS)
        if search.open:
            self._rounds = list(_ATTEMPTS[min(self._attempts[suspect.fingerprint] for suspect in wanted)])
            self._attempts.update(suspect.fingerprint for suspect in wanted)
            self._search, self._steps_left = search, self._rounds.pop(0)
            search.start()

    def end_round(self, last: bool = False) -> None:
        search, self._search = self._search, None
        if search is None:
            return
        search.stop()
        self.culprits |= {name: found for name, found in search.culprits().items() if found}
        if search.open and self._rounds and not last:
            self._search, self._steps_left = search, self._rounds.pop(0)
            search.start()
        else:
            search.close()

    def abandon(self) -> None:
        search, self._search = self._search, None
        if search is not None:
            search.stop()
            search.close()
