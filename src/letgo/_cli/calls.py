"""The program that `letgo fix` runs for FILE:FUNCTION: calls the function, and records what it returns and leaves."""

import asyncio
import inspect
import json
import os
import sys

from letgo._capture.digests import contents
from letgo._cli.target import load_function
from letgo._launch.witness import watch_as_inherited


def main(target: str, calls: int) -> None:
    witness = watch_as_inherited()
    function = load_function(target, os.getcwd())
    with asyncio.Runner() as runner:
        for _ in range(calls):
            result = function()
            result = runner.run(result) if inspect.iscoroutine(result) else result
            if result is not None:
                witness.note("returned", "", json.dumps(dict(contents("", result, scalars=True))))
            del result
    witness.note_variables(getattr(inspect.unwrap(function), "__globals__", {}), scalars=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
