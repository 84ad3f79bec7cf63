import math
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from letgo._versions.process import Unusable, run
from letgo._versions.search import every_change, one_change


@settings(derandomize=True, database=None, max_examples=200)
@given(st.lists(st.sampled_from([True, False, None]), max_size=30))
def test_a_binary_search_finds_a_real_change_whenever_the_ends_differ(verdicts):
    truth = {str(index): verdict for index, verdict in enumerate(verdicts)}
    judged = [verdict for verdict in verdicts if verdict is not None]
    found, changes = one_change(list(truth), truth.get), every_change(list(truth), truth.get)
    assert len(found) == len(changes) % 2 == (bool(judged) and judged[0] != judged[-1])
    assert set(found) <= set(changes)
    for before, after in changes:
        assert {truth[before], truth[after]} == {True, False}
        assert set(verdicts[int(before) + 1 : int(after)]) <= {None}


@pytest.mark.parametrize("broken", [range(0), range(400, 600)])
def test_few_versions_are_tried_even_past_a_run_of_broken_ones(broken):
    tried = set()

    def leaks(version):
        tried.add(version)
        return None if int(version) in broken else int(version) >= 777

    assert one_change([str(index) for index in range(1000)], leaks) == [("776", "777")]
    assert len(tried) <= math.log2(1000) + 6


def test_a_stuck_version_is_stopped():
    with pytest.raises(Unusable, match="stopped after"):
        run([sys.executable, "-c", "import signal; signal.pause()"], lambda: None, seconds=0.1)
