"""Functions whose job is to keep what they are given. The line to change is their caller's."""

import re
from collections.abc import Iterable

from letgo._model.places import library_of

# A library's function with such a name, or the user's if it is given a callback.
_REGISTERS = re.compile(
    r"_*(register|subscribe|connect|listen|attach)(_\w+)?|on"
    r"|_*(add|set|install)_?\w*(hook|listener|callback|handler|observer|subscriber|finalizer)s?",
    re.IGNORECASE,
)
_SETTERS = re.compile(r"__set(attr|item)?__")  # anyone's
# A library's function with such a name.
_STORES = re.compile(
    r"_*(add|append|appendleft|push|put|insert|extend|update|set|setdefault|store|save|record|log|emit|write|submit)"
    r"(_\w+)?"
    r"|__init__|__enter__|__iadd__|\w*backward|impl|fallback"
)
# A library's decorator, which only passes the call on.
_WRAPS = re.compile(r".*<locals>\._*(\w*wrap\w*|inner\w*|decorate\w*|fn)")


def is_wrapper(file: str, function: str) -> bool:
    return bool(library_of(file) and _WRAPS.fullmatch(function))


def is_keeper(file: str, function: str, of_callback: bool = True) -> bool:
    name, library = function.rpartition(".")[2], library_of(file)
    # All of the standard library counts: it keeps only what it is told to.
    if library == "python" or (file.startswith("<") and not file.startswith(("<ipython", "<stdin", "<python-input"))):
        return True  # and generated code has no line to change
    if "/torch/optim/" in file:
        return True  # an optimizer keeps state for whatever it is stepped on
    patterns = [_SETTERS, *([_REGISTERS, _STORES] if library else [_REGISTERS] if of_callback else [])]
    return any(pattern.fullmatch(name) for pattern in patterns)


def native_keeper(edge_names: Iterable[str]) -> re.Pattern[str] | None:
    """The functions that make such a reference from C++, where no line of Python stores it."""
    for name in edge_names:
        if name.endswith("(packed)"):
            return re.compile(r"saved_tensors_hooks|register_hooks|save_on_cpu")
        if name == "grad":
            return re.compile(r"backward")
        if name.endswith("hooks"):
            return re.compile(r"register\w*hook")
    return None
