"""The reader gives what Python's own unpickler does."""

import io
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from letgo._formats.snapshot import _reader

LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
DATA = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


def load(data):
    return _reader.load(io.BytesIO(data), lambda module, name: None)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(DATA, st.sampled_from(PROTOCOLS))
def test_plain_data_comes_back(data, protocol):
    assert repr(load(pickle.dumps([data, data], protocol))) == repr([data, data])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_values_may_span_chunks(protocol):
    data = [(f"{number:>3000}", number << 40, -number) for number in range(1500)]
    assert load(pickle.dumps(data, protocol)) == data


def test_equal_stacks_are_one_list_though_the_file_repeats_them():
    def event(action, line):
        return {"action": action, "addr": 1 << 50, "size": 8, "frames": [{"filename": "a.py", "line": line}]}

    events = [event("alloc", 1), event("free", 1), event("alloc", 2), event("oom", 1)]
    first, second, third, rare = load(pickle.dumps(events))
    assert first == ("alloc", 1 << 50, 8, events[0]["frames"], None) and rare == events[3]
    assert first.frames is second.frames is rare["frames"] and third.frames == events[2]["frames"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(
        st.sampled_from([bytes([code]) for code in b"N(012)t]}ldaesu.\x85\x86\x8f\x90\x91\x94"] + [b"h\0", b"K\1"])
    )
)
def test_any_opcodes_give_pythons_result_or_an_error(opcodes):
    data = b"".join(opcodes) + b"."
    try:
        ours = load(data)
    except (ValueError, TypeError):
        return
    assert b"\x91" in data or repr(ours) == repr(pickle.loads(data))  # a frozen set is read as a set
