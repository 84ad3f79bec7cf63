"""The function that `bisect` checks, and one run of `letgo check` on it."""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from letgo._formats.target import parse_target
from letgo._model.errors import InputError
from letgo._versions.overlay import Overlay
from letgo._versions.process import Finished, Unusable, run


@dataclass(frozen=True)
class Workload:
    source: Path | str  # a file, or a module's name
    function: str

    @classmethod
    def parse(cls, text: str) -> "Workload":
        """Refuse a mistyped name now, not after installing every release."""
        source, function = parse_target(text, "expected FILE:FUNCTION")
        source = os.path.expanduser(source)
        if not os.path.isfile(source):
            if source.endswith(".py") or not all(part.isidentifier() for part in source.split(".")):
                raise InputError(f"no such file: {source}")
            return cls(source, function)
        file = Path(source).resolve()
        try:
            if not cls(file, function).may_be_in(file.read_bytes()):
                raise InputError(f"{source} does not define {function}")
        except OSError as error:
            raise InputError(f"cannot read {source}: {error.strerror}") from None
        return cls(file, function)

    def may_be_in(self, code: bytes) -> bool:
        name = self.function.partition(".")[0]
        pattern = rb"\b%s\b|import\s*\*|__getattr__|globals\(\)" % name.encode()
        return not name.isascii() or bool(re.search(pattern, code))

    def report(self, overlay: Overlay, tick: Callable[[], None]) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self._check(overlay, "json", tick))
        for finding in report["findings"]:
            for culprit in finding["culprits"]:
                culprit["file"] = overlay.restore_paths(culprit["file"])
        return report

    def text_report(self, overlay: Overlay, tick: Callable[[], None]) -> str:
        return overlay.restore_paths(self._check(overlay, "text", tick))

    def _check(self, overlay: Overlay, form: str, tick: Callable[[], None]) -> str:
        source = overlay.locate(self.source) if isinstance(self.source, Path) else self.source
        with overlay.activated() as (env, scratch):
            output = scratch / "report"
            words = ["check", f"{source}:{self.function}", "--format", form, "--output", str(output)]
            done = run([sys.executable, "-m", "letgo", *words], tick, env, overlay.folder())
            if not output.exists():
                raise Unusable(overlay.restore_paths(_cause(done)))
            return output.read_text(encoding="utf-8", errors="replace")


def _cause(done: Finished) -> str:
    """The exception at the end of the last traceback, which says more than letgo's closing line."""
    _, found, traceback = done.output.rpartition("Traceback (most recent call last):\n")
    raised = re.search(r"^\S.*", traceback, re.MULTILINE)
    return raised[0][:300] if found and raised and done.status > 0 else done.reason().removeprefix("letgo: ")
