import json
import sys

import pytest

import letgo


@pytest.mark.parametrize(
    ("target", "summary"),
    [
        (lambda: json, "module json is kept by `sys.modules`, as every imported module is"),
        (lambda: vars(json), "is kept by module json, as its globals"),
        (lambda: sys._getframe(1), "is kept by its thread, until it returns"),
    ],
    ids=["module", "globals", "frame"],
)
def test_what_the_interpreter_holds_is_not_blamed_on_native_code(target, summary):
    first = letgo.why(target()).findings[0]
    assert first.summary.endswith(summary)
    assert (first.kind, first.fix, first.culprits) == ("retained", "", ())
