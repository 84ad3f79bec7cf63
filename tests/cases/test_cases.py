import weakref
import zlib

import pytest
from case_runner import PROGRAMS, check_in_child, read_case
from support import slow

CASES = {path.stem: path for path in sorted(PROGRAMS.glob("*.py"))}
LEAKS = [name for name, path in CASES.items() if read_case(path)[0]["kind"] != "clean"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PERIODIC = {"every_tenth_checkpoint", "dead_letters_every_fourth_call"}


def tiered(names):
    """A third of the cases are in the first tier. Each one's name decides, so that a new case moves no other."""
    return [name if zlib.crc32(name.encode()) % 3 == 0 else slow(name) for name in names]


def calls_for(name):
    """Most leaks show in the shortest run that `check` ever chooses. benchmarks/accuracy.py leaves the choice to it."""
    return 19 if name in LEAKS and name not in PERIODIC else None


def closed_generators_keep_their_locals():
    """As they do in Python 3.12.3."""

    def stream(local):
        for _ in range(2):
            yield

    generator = stream(local := set())
    reference = weakref.ref(local)
    del local
    next(generator)
    generator.close()
    return reference() is not None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", tiered(LEAKS))
def test_a_leak_gets_its_kind_bytes_and_line(name, device):
    expect, culprits = read_case(CASES[name])
    report, text = check_in_child(CASES[name], "leaky", device, calls_for(name))
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    assert len(errors) == (expect["kind"] != "retained"), text
    top, size = report["findings"][0], "bytes_held" if expect["bytes_held"] else "bytes_per_call"
    assert top["kind"] in expect["kind"].split("|"), text
    assert top[size] == pytest.approx(expect[size], rel=0.05), text
    assert top["freed_by_gc"] == expect["freed_by_gc"], text
    assert top["culprits"][0]["file"] == str(CASES[name]), text
    assert top["culprits"][0]["line"] in culprits, text
    assert top["fix"], text


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", tiered(CASES))
def test_code_without_a_leak_passes(name, device):
    if name == "suspended_generator" and closed_generators_keep_their_locals():
        pytest.skip("on this Python the fixed form leaks too")
    report, text = check_in_child(CASES[name], "fixed" if name in LEAKS else "steady", device, calls_for(name))
    assert report["verdict"] == "pass", text
    expect, _ = read_case(CASES[name])
    if expect["kind"] == "retained":
        assert all(finding["bytes_held"] < expect["bytes_held"] / 2 for finding in report["findings"]), text
