"""The `%%letgo` cell magic, which `%load_ext letgo` adds."""

from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from letgo._api import peak, scope, watch

_MODES: dict[str, type[watch | peak | scope]] = {"": watch, "peak": peak, "scope": scope}


def add_magic(shell: Any) -> None:
    def letgo(line: str, cell: str) -> None:
        """Watch the cell as `letgo run` would. `%%letgo peak` gives its peak, and `%%letgo scope` what it leaves."""
        if line.strip() not in _MODES:
            raise UsageError(f"%%letgo takes peak, scope or nothing, not {line.strip()!r}")
        source = shell.transform_cell(cell)
        code = shell.compile(source, shell.compile.cache(source, shell.execution_count, raw_code=cell), "exec")
        block = _MODES[line.strip()]()
        try:
            with block:
                exec(code, shell.user_global_ns, shell.user_ns)
        finally:
            display(block.report)

    shell.register_magic_function(letgo, "cell")
