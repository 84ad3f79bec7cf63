"""Parses FILE_OR_MODULE:FUNCTION."""

from letgo._model.errors import InputError


def parse_target(text: str, expected: str) -> tuple[str, str]:
    """The file or module, and the function's dotted name. `expected` begins the message for any other text."""
    source, _, function = text.replace("::", ":").removesuffix("()").rpartition(":")
    if not source or not all(part.isidentifier() for part in function.split(".")):
        raise InputError(f"{expected}, not {text!r}")
    return source, function
