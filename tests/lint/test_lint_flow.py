"""Random functions, run on every input: what the path analysis says must be what the interpreter does."""

import gc
import itertools
import sys
import textwrap
import weakref

from hypothesis import given, settings
from hypothesis import strategies as st

from letgo._lint.linter import lint_file
from letgo._lint.rules import RULES

LEAVES = ["pass", "frame = None", "return 1", "raise KeyError", "other = frame", "other = None"]
SHAPES = [
    "if pick():\n{0}",
    "if pick():\n{0}\nelse:\n{1}",
    "if frame is None:\n{0}\nelse:\n{1}",
    "try:\n{0}\nfinally:\n{1}",
    "try:\n{0}\n    if pick(): raise KeyError\nexcept KeyError:\n{1}",
    "while True:\n{0}\n    break",
]


def compound(blocks):
    def fill(shape, *parts):
        return shape.format(*(textwrap.indent(part, "    ") for part in parts))

    return st.builds(fill, st.sampled_from(SHAPES), blocks, blocks) | st.builds("{}\n{}".format, blocks, blocks)


BODIES = st.recursive(st.sampled_from(LEAVES), compound, max_leaves=6).filter(lambda body: body.count("pick") <= 6)


class Payload:
    pass


def behaviour(source):
    """For each series of choices: how the function ends, and whether its argument outlives it."""
    namespace = {"sys": sys}
    exec(source, namespace)
    found = []
    gc.disable()
    try:
        for choices in itertools.product([False, True], repeat=source.count("pick()")):
            payload = Payload()
            alive = weakref.ref(payload)
            try:
                result = namespace["function"](payload, iter(choices).__next__)
            except KeyError:
                result = "raised"
            del payload
            found.append((result, alive() is not None))
    finally:
        gc.enable()
    return found


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(BODIES)
def test_leaks_are_found_and_fixes_keep_behaviour(tmp_path_factory, body):
    file = tmp_path_factory.getbasetemp() / "flow.py"
    source = "def function(payload, pick):\n" + textwrap.indent(f"frame = sys._getframe()\n{body}\n", "    ")
    file.write_text(source)
    before = behaviour(source)
    reported, leaked = bool(lint_file(str(file), RULES).diagnostics), any(leak for _, leak in before)
    # The analysis cannot know that a handler is out of reach, nor that a name which holds no frame is None.
    exact = "except" not in body and "is None" not in body
    assert reported == leaked if exact else reported >= leaked
    if lint_file(str(file), RULES, fix=True).fixed:
        assert behaviour(file.read_text()) == [(result, False) for result, _ in before]
