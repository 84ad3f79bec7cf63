"""The `# noqa` comments of a file."""

import ast
import contextlib
import re
import tokenize

from letgo._lint.syntax import Definition

_NOQA = re.compile(r"#\s*noqa\b(\s*:\s*(?P<codes>(?:[A-Z]+\d+[,\s]*)*))?", re.IGNORECASE)


class Noqa:
    def __init__(self, lines: list[str]) -> None:
        self._codes: dict[int, set[str]] = {}
        if not any(map(_NOQA.search, lines)):
            return
        plain = (line.rstrip("\r\n") + "\n" for line in lines)
        with contextlib.suppress(tokenize.TokenError, SyntaxError):  # it is stricter than the parser at the file's end
            for token in tokenize.generate_tokens(plain.__next__):
                for match in _NOQA.finditer(token.string) if token.type == tokenize.COMMENT else ():
                    codes = ["*"] if match["codes"] is None else re.findall(r"\w+", match["codes"].upper())
                    self._codes.setdefault(token.start[0], set()).update(codes)

    def covers(self, node: ast.expr | ast.stmt, code: str) -> bool:
        """A comment on any line of the node counts, since formatters move it. For a `def`, any line of the header."""
        last = node.end_lineno or node.lineno
        if isinstance(node, Definition | ast.If):
            last = max(node.lineno, node.body[0].lineno - 1)
        return any({code, "*"} & self._codes.get(line, set()) for line in range(node.lineno, last + 1))
