"""Compares a program's text with what two runs of the original agree on."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

_TOKEN = re.compile(r"[\w.+-]+|\S")
_DECIMAL = re.compile(r"\d\.\d")
# Two runs may take the same time to the last printed digit, so these never count.
_CLOCK = re.compile(r"\b\d+:\d\d(?::\d\d(?:[.,]\d+)?)?\b|\b\d[\d.]*\s?(?:\w+/s|s/it|[mµun]?s|secs?|seconds)\b")
ABOUT_TIME = re.compile(r"time|took|elapsed|duration|sec|speed|latency|throughput|\beta\b|/s\b|mfu|\bpid\b", re.I)

Tokens = tuple[str | None, ...]  # None stands for any


def lines_of(text: str, ignored: Sequence[re.Pattern[str]]) -> list[str]:
    """As a terminal would leave them: of a progress bar, only its last state."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return [line for line in lines if line.strip() and not any(pattern.search(line) for pattern in ignored)]


@dataclass(frozen=True)
class Expected:
    required: Sequence[tuple[str, Tokens]]
    optional: frozenset[Tokens] = frozenset()  # the shapes of lines that only one run had
    unexplained: Sequence[str] = ()  # lines with a number that varies by itself and does not look like a time

    @classmethod
    def of(cls, one: Sequence[str], other: Sequence[str]) -> "Expected":
        required, optional, unexplained = [], set(), []
        for line, twin in _pairs(one, other):
            tokens, others = _tokens(line), _tokens(twin)
            if line and twin and len(tokens) == len(others):
                common = tuple(token if token == again else None for token, again in zip(tokens, others, strict=True))
                required.append((line, common))
                varying = [token for token, kept in zip(tokens, common, strict=True) if not kept]
            else:
                optional |= {_shape(line), _shape(twin)}
                varying = [*tokens, *others]
            if any(_is_number(token) for token in varying) and not ABOUT_TIME.search(line or twin):
                unexplained.append(line or twin)
        return cls(required, frozenset(optional), unexplained)

    @property
    def has_steady_figures(self) -> bool:
        return any(token and _DECIMAL.search(token) for _, tokens in self.required for token in tokens)

    def difference(self, lines: Sequence[str]) -> str:
        at = 0
        for line in lines:
            if at < len(self.required) and _fits(_tokens(line), self.required[at][1]):
                at += 1
            elif _shape(line) not in self.optional:
                instead = f" in place of {_quoted(self.required[at][0])}" if at < len(self.required) else " too"
                return f"has {_quoted(line)}{instead}"
        return f"lacks {_quoted(self.required[at][0])}" if at < len(self.required) else ""


def _pairs(one: Sequence[str], other: Sequence[str]) -> Iterator[tuple[str, str]]:
    if len(one) == len(other):
        yield from zip(one, other, strict=True)
        return
    matcher = difflib.SequenceMatcher(None, list(map(_tokens, one)), list(map(_tokens, other)))
    for _, low, high, start, end in matcher.get_opcodes():
        if high - low == end - start:
            yield from zip(one[low:high], other[start:end], strict=True)
        else:
            yield from zip_longest([*one[low:high], *other[start:end]], (), fillvalue="")


def _tokens(line: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(_CLOCK.sub("TIME", line)))


def _shape(line: str) -> Tokens:
    return tuple(None if re.search(r"\d", token) else token for token in _tokens(line))


def _fits(tokens: Sequence[str], expected: Tokens) -> bool:
    return len(tokens) == len(expected) and all(want in (None, got) for got, want in zip(tokens, expected, strict=True))


def _is_number(token: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]?\d+)?\.?", token))


def _quoted(line: str) -> str:
    return f"`{line.strip()[:100]}`"
