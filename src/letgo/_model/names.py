"""What stands in a capture for a name, or a part of one, that is the program's data."""

import re

HIDDEN = "*"
NUMBER = "#"
HEXADECIMAL = r"(?=[a-f]*\d)[0-9a-f]{8,}"
SERIAL = re.compile(rf"{HEXADECIMAL}|\d+")


def is_hidden(name: str) -> bool:
    """Whether it stands for many names, in whole or in part."""
    return HIDDEN in name or NUMBER in name


def stands_for(stored: str, name: str) -> bool:
    """Whether a capture that met this name may have stored that one."""
    return stored in (name, HIDDEN) or (NUMBER in stored and SERIAL.sub(NUMBER, name) == stored)
