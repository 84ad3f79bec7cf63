"""The `[tool.letgo.lint]` table."""

import difflib
import fnmatch
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from letgo._formats.settings import read_settings
from letgo._lint.diagnostics import Rule
from letgo._lint.rules import RULES
from letgo._model.errors import InputError

_KEYS = ("select", "ignore", "exclude")


@dataclass(frozen=True)
class Config:
    rules: tuple[Rule, ...]
    root: Path
    exclude: tuple[str, ...]

    def excludes(self, path: str) -> bool:
        """A pattern with a slash is a path from the project's root; one without is a name at any depth."""
        if not self.exclude:
            return False
        parts = Path(os.path.abspath(path)).relative_to(self.root).parts
        paths = ["/".join(parts[: count + 1]) for count in range(len(parts))]
        for pattern in self.exclude:
            anchored = pattern.removeprefix("./").lstrip("/")
            forms = {anchored, anchored.replace("**/", "")}
            if any(fnmatch.filter(paths if "/" in pattern else parts, form) for form in forms):
                return True
        return False


def read_config(folder: str) -> Config:
    file, settings = read_settings(Path(folder))
    table = settings.get("lint", {})
    if not isinstance(table, dict):
        raise InputError(f"{file}: tool.letgo.lint must be a table, written [tool.letgo.lint]")
    for key in table:
        if key not in _KEYS:
            raise InputError(f"{file}: [tool.letgo.lint] has no setting `{key}`; {_hint(key, _KEYS)}")
    chosen = _codes(table, "select", file) if "select" in table else {rule.code for rule in RULES}
    chosen -= _codes(table, "ignore", file)
    exclude = tuple(pattern.replace("\\", "/").rstrip("/") for pattern in _strings(table, "exclude", file))
    return Config(tuple(rule for rule in RULES if rule.code in chosen), file.parent if file else Path(), exclude)


def _strings(table: dict[str, Any], key: str, file: Path | None) -> list[str]:
    value = table.get(key, [])
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f'{file}: `{key}` in [tool.letgo.lint] must be a list of strings, such as ["…"]')
    return value


def _codes(table: dict[str, Any], key: str, file: Path | None) -> set[str]:
    known = [rule.code for rule in RULES]
    codes = {code.strip().upper() for code in _strings(table, key, file)}
    for code in sorted(codes.difference(known)):
        raise InputError(
            f"{file}: `{key}` in [tool.letgo.lint] names no rule: `{code}`; the rules are {known[0]} to {known[-1]}"
        )
    return codes


def _hint(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), 1)
    return f"did you mean `{close[0]}`?" if close else f"the settings are {', '.join(known)}"
