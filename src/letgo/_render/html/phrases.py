"""Text as the page shows it."""

from markupsafe import Markup

from letgo._render.terminal import printable

MAX_SENTENCE, MAX_NAME = 2000, 200


def clip(text: str, limit: int = MAX_NAME) -> str:
    """Bound a name, keeping both ends: a path's end says the most. Invisible characters are spelled out."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"
    return printable(text)


def prose(text: str) -> Markup:
    """Escape a sentence, and set what it has in backticks as code."""
    parts = clip(text, MAX_SENTENCE).split("`")
    if len(parts) % 2 == 0:
        parts[-2:] = ["`".join(parts[-2:])]
    return Markup().join(Markup("<code>{}</code>").format(part) if i % 2 else part for i, part in enumerate(parts))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
