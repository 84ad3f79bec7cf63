"""Joins observations to what the program's source says of their holders."""

from collections.abc import Iterable, Mapping

from letgo._judge.policy import MAX_TRIMMED_BYTES
from letgo._model import facts
from letgo._model.observation import Fact, Observation
from letgo._model.use import Use, length_at


def with_uses(observations: Iterable[Observation], uses: Mapping[str, Use]) -> list[Observation]:
    return [
        seen.with_facts(use, _end_of_growth(seen, use)) if (use := uses.get(seen.fingerprint)) else seen
        for seen in observations
    ]


def _end_of_growth(seen: Observation, use: Use) -> Fact | None:
    if not seen.grows or not seen.cut or not seen.cut.marked:
        return None
    length = max(1, length_at(seen.cut.marked))
    # A tensor whose rows are overwritten in turn still keeps the graph of every value.
    is_trimmed = use.trimmed and not (
        seen.has(facts.ThroughNative) and seen.cut.marked.target.label.role == "array" and seen.cut.entries <= 1
    )
    if is_trimmed and not use.limit:
        return facts.Trimmed()
    if is_trimmed and length - 1 <= use.limit and seen.bytes_held * use.limit / length <= MAX_TRIMMED_BYTES:
        return facts.Bounded(max(1, use.limit / length))
    renewed = seen.fact(facts.Renewed)
    return facts.Replaced() if renewed and renewed.name in use.fresh else None
