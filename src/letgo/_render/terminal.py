"""Colour, progress, and text that is safe to print."""

import os
import sys
from types import TracebackType
from typing import Literal, Self, TextIO

from letgo._model import _clock

Style = Literal["bold", "dim", "red", "green", "yellow", "cyan"]
_CODES = {"bold": "1", "dim": "2", "red": "1;31", "green": "1;32", "yellow": "1;33", "cyan": "36"}


def printable(text: str) -> str:
    """Spell out control characters, so that a name from the user's program cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):
        return False


def wants_colour(stream: TextIO | None) -> bool:
    return not os.environ.get("NO_COLOR") and (bool(os.environ.get("FORCE_COLOR")) or is_terminal(stream))


def paint(text: str, style: Style | None, colour: bool) -> str:
    text = printable(text)
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if colour and style and text else text


class Progress:
    """A status line on stderr, for work that turns out to be long. A log gets a plain line now and then."""

    def __init__(self, delay: float = 1.0) -> None:
        self._live = is_terminal(sys.stderr)
        self._interval = 0.1 if self._live else 15.0
        self._due = _clock.monotonic() + (delay if self._live else max(delay, self._interval))
        self._shown = False

    def is_due(self) -> bool:
        return _clock.monotonic() >= self._due

    def __call__(self, message: str) -> None:
        now = _clock.monotonic()
        if now < self._due or sys.stderr is None:
            return
        self._due, self._shown = now + self._interval, True
        line = f"letgo: {printable(message)}"
        print(
            f"\r\x1b[K{line[:79]}" if self._live else line, end="" if self._live else "\n", file=sys.stderr, flush=True
        )

    def log(self, message: str) -> None:
        """A line that stays, for a step that is done."""
        if sys.stderr is not None:
            erase = "\r\x1b[K" * self._live
            print(f"{erase}letgo: {printable(message)}", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.clear()

    def clear(self) -> None:
        if self._shown and self._live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
