"""What the frames say of a pointer that is being cleared. tests/reliability/races.py tries it on torch."""

import sys
import weakref

import pytest

from letgo._capture import _heap


class Holder:
    pass


class Dying:
    def __init__(self, answers):
        self.answers = answers

    def __del__(self):
        self.answers.append(is_racing())


def is_racing():
    return _heap.drain_unless_racing(iter([1]), None, 0, ("field",), ("empty_",)) != [1]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("names", [1, 300])
@pytest.mark.parametrize(
    ("statement", "racing"),
    [
        ("holder.field = None", True),
        ("del holder.field", True),
        ("setattr(holder, 'field', None)", True),
        ("holder.empty_()", True),
        ("holder.__dict__.clear()", False),
        ("holder or holder.empty_(); holder.__dict__.clear()", False),
        ("holder.empty_, setattr; holder.__dict__.pop(NAME)", False),
        ("holder.other, holder.field = holder.field, None; holder.other = None", False),
    ],
)
def test_a_finalizer_is_told_what_freed_its_object(statement, racing, names, traced):
    def trace(*_):
        return trace

    unused, namespace, answers = "; ".join(f"holder.name{number}" for number in range(names)), {"NAME": "field"}, []
    exec(f"def clear(holder):\n if not holder: {unused}\n {statement}", namespace)
    previous = sys.gettrace()
    sys.settrace(trace if traced else None)
    try:
        for _ in range(100):  # until the instructions are specialised
            holder = Holder()
            holder.field = Dying(answers)
            if "empty_" in statement:
                holder.empty_ = vars(holder).clear
            namespace["clear"](holder)
    finally:
        sys.settrace(previous)
    assert answers == [racing] * 100


def test_the_callback_of_a_weak_reference_is_a_finalizer():
    holder, answers = Holder(), []
    holder.field = Holder()
    weakref.finalize(holder.field, lambda: answers.append(is_racing()))
    answers.append(is_racing())
    delattr(holder, "field")
    assert answers == [False, True]
